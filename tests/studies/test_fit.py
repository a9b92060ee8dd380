"""`profile fit`: known costs come back, and files that would mislead are refused."""

import json
import math
from dataclasses import replace
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

from dspark_sim import InputError
from dspark_sim.benchmark_results import read_benchmarks
from dspark_sim.policies.engines import Vllm
from dspark_sim.policies.fixed import Fixed, Mtp, NoSpeculation
from dspark_sim.profiles.drafters import AUTOREGRESSIVE, BLOCK, pipeline_steps
from dspark_sim.profiles.files import read_profile
from dspark_sim.profiles.profile import Profile
from dspark_sim.studies.fit import solver
from dspark_sim.studies.fit.reading import Assumptions, to_runs
from dspark_sim.studies.fit.runs import Engine, Run, simulate
from dspark_sim.traces.synthesis import synthesise
from dspark_sim.workloads.traffic import Workload
from tests.builders import FLAT

RATES = "spec_decode_per_position_acceptance_rates"
SURVIVAL = [0.8, 0.6, 0.45, 0.3]
TRUTH = Profile.model_validate(
    {
        "version": 1,
        "verify": {"tokens": [1, 100, 8192], "ms": [10, 11, 700]},
        "draft": {"autoregressive": {"requests": [1, 101], "ms": [0.8, 1.0]}},
        "kv_read_ms_per_token": 2e-4,
        "pipeline_steps": 1,
        "frontend_ms": 6,
    }
)


def run_of(k, concurrency):
    workload = Workload(concurrency, None, 80, 60, requests=400)
    policy = Mtp(k) if k else NoSpeculation()
    return Run("", policy, tuple(SURVIVAL[:k]), workload, Engine(), {})


def vllm_result(k=0, concurrency=1, **changes):
    return {
        "model_id": "m",
        "num_prompts": 400,
        "request_rate": "inf",
        "max_concurrency": concurrency,
        "completed": 400,
        "failed": 0,
        "total_input_tokens": 32_000,
        "total_output_tokens": 24_000,
        "output_throughput": 100.0 * concurrency,
        "mean_tpot_ms": 10.5,
        "mean_ttft_ms": 30.0,
        **({RATES: SURVIVAL[:k]} if k else {}),
    } | changes


def measured(run, profile, **changes):
    own = simulate(run, profile)
    figures = {name: own[name] for name in ("mean_tpot_ms", "mean_ttft_ms")}
    return vllm_result(
        run.policy.k,
        run.workload.concurrency,
        output_throughput=own["output_tok_s"],
        **figures | changes,
    )


def save(results):
    for index, result in enumerate(results):
        Path(f"{index}.json").write_text(json.dumps(result))
    return [f"{index}.json" for index in range(len(results))]


def read(*names, where=(), k=None):
    benchmarks = read_benchmarks(list(map(Path, names)), where)
    return to_runs(benchmarks, Assumptions(BLOCK, k, {}), lambda note: None)


def test_runs_made_with_known_costs_predict_other_lengths_and_loads(cli):
    results = [measured(run_of(k, load), TRUTH) for k in (0, 4) for load in (1, 6, 24, 64)]
    result = cli("profile", "fit", *save(results), "--drafter", "autoregressive", "--out", "p.yaml")
    assert result.status == 0 and "leave-one-out" in result.out
    assert "One GPU is assumed" in result.err and "4 drafts alone" in result.err
    profile = read_profile(Path("p.yaml"))
    assert (profile.provenance.kind, profile.provenance.model) == ("fitted", "m")
    assert pipeline_steps(profile, AUTOREGRESSIVE) == profile.pipeline_steps == 1
    assert profile.verify.ms == sorted(profile.verify.ms)
    for run in (run_of(1, 3), run_of(2, 40), run_of(3, 12)):
        ours, truth = simulate(run, profile), simulate(run, TRUTH)
        for name in ("output_tok_s", "mean_tpot_ms"):
            assert ours[name] == pytest.approx(truth[name], rel=0.03)


def test_a_known_cost_of_scheduling_comes_back(cli):
    cost = {"ms_per_step": 0.8, "ms_per_request": 0.03}
    fields = TRUTH.model_dump(exclude_unset=True)
    blocks = {"draft": {"block": fields["draft"]["autoregressive"]}, "scheduling": cost}
    truth, results = Profile.model_validate(fields | blocks), []
    for load in (1, 8, 24, 64):
        run = run_of(4, load)
        results += [
            measured(run_of(0, load), truth),
            measured(replace(run, policy=Fixed(4)), truth),
            measured(replace(run, policy=Vllm(4)), truth, enable_adaptive_verification="true"),
        ]
    result = cli("profile", "fit", *save(results), "--drafter", "block", "--out", "p.yaml")
    assert result.status == 0 and "synthetic confidences" in result.err
    assert dict(read_profile(Path("p.yaml")).scheduling) == pytest.approx(cost, rel=0.25)


def test_an_adaptive_run_takes_its_survival_from_a_fixed_run_or_a_trace():
    trimmed = {"spec_decode_draft_tokens": 9, "spec_decode_verified_tokens": 5, RATES: [0.7, 0.1]}
    names = save([vllm_result(2, 64, **trimmed), *(vllm_result(3, load) for load in (1, 2, 4))])
    adaptive = read(*names)[-1]
    assert (adaptive.policy, adaptive.survival) == (Vllm(2), (0.8, 0.6))
    given = Assumptions(BLOCK, None, {}, trace=synthesise([0.9, 0.5], responses=32))
    *_, adaptive = to_runs(read_benchmarks(list(map(Path, names)), ()), given, lambda note: None)
    assert adaptive.trace is given.trace and adaptive.survival == pytest.approx(
        (0.9, 0.5), abs=0.01
    )


def test_the_solver_keeps_costs_non_negative_and_resists_one_odd_run():
    design = np.array([[1, x, x * x] for x in np.linspace(0, 1, 12)])
    measured = design @ [1, 0.5, -0.02] + 0.5 * (np.arange(12) == 5)
    model = solver.linearise(lambda point: design @ point - measured, np.ones(3)).solved()
    assert model.point == pytest.approx([1, 0.48, 0], abs=0.02)


def test_terms_that_move_together_are_undetermined():
    model = solver.Linearised(
        np.array([0.3, 0.5, 1.0]), np.zeros(2), np.array([[1, 1, 0], [0, 0, 2]])
    )
    assert model.allowed_ranges(0.02) == pytest.approx(
        np.array([[0, 0.82], [0, 0.82], [0.99, 1.01]])
    )


def test_a_table_needs_a_load_and_may_use_sglangs_names():
    rows = "".join(f"{load},INF,9,90,90,50,10,2.5,3,NaN\n" for load in (1, 2, 4))
    rest = "completed,total_input_tokens,total_output_tokens,output_throughput,mean_tpot_ms"
    Path("a.csv").write_text(
        f"max_concurrency,request_rate,{rest},accept_length,k,p99_tpot_ms\n{rows}"
    )
    assert [1 + sum(run.survival) for run in read("a.csv")] == pytest.approx([2.5] * 3)
    Path("b.csv").write_text(f"concurrency,qps,{rest},accept_length,k,p99_tpot_ms\n{rows}")
    with pytest.raises(InputError, match="line 2: states no load"):
        read("b.csv")


def test_listed_lengths_are_replayed():
    lengths = {"input_lens": [5, 7], "output_lens": [3, 41], "completed": 2, "num_prompts": 2}
    run = read(*save([vllm_result(0, load, **lengths) for load in (2, 3, 4)]))[0]
    assert simulate(run, Profile.model_validate(FLAT))["duration_s"] == pytest.approx(0.41)


def test_sglang_lines_hold_infinity_and_one_accepted_length():
    server = {"speculative_num_draft_tokens": 3, "max_total_num_tokens": 9000}
    line = {"backend": "sglang", "request_rate": math.inf, "accept_length": 1.75}
    lines = [
        vllm_result(0, load, **line, server_info=info)
        for load, info in ((1, server), (2, {}), (4, {}))
    ]
    Path("runs.jsonl").write_text("\n".join(map(json.dumps, lines)))
    first, second, _ = read("runs.jsonl", k=1)
    assert first.survival == pytest.approx((0.5, 0.25)) and second.survival == pytest.approx(
        (0.75,)
    )
    assert first.engine == Engine("first", 9000, preset="sglang") and first.workload.rate is None


@pytest.mark.parametrize("dialect", [{}, {"sep": ";", "decimal": ",", "encoding": "utf-8-sig"}])
def test_a_table_gives_the_same_runs_as_the_result_files(dialect):
    results = [vllm_result(k, load) for k in (0, 2, 3) for load in (1, 8)]
    table = pd.DataFrame(results).rename(columns=str.upper)
    table[RATES.upper()] = [" ".join(map(str, result.get(RATES, []))) for result in results]
    table.to_csv("runs.csv", index=False, **dialect)
    from_table, from_json = (
        read(*names, where=["k=0,2"]) for names in (["runs.csv"], save(results))
    )
    assert [run.policy.k for run in from_table] == [0, 0, 2, 2]
    assert [replace(r, place="") for r in from_table] == [replace(r, place="") for r in from_json]


@pytest.mark.parametrize(
    ("changes", "arguments", "cause"),
    [
        ({"model_id": "other"}, [], "different models: 'm' (1.json), 'other' (2.json)"),
        ({"failed": 3}, [], "2.json: 3 requests failed"),
        ({"completed": 390, "failed": None}, [], "2.json: 10 requests failed"),
        ({"max_concurrency": 1}, [], "2 distinct runs are too few"),
        ({"mean_tpot_ms": math.nan}, [], "2.json: mean_tpot_ms"),
        ({"mean_tpot_ms": None, "output_throughput": None}, [], "both missing"),
        ({"total_output_tokens": 400}, [], "no TPOT"),
        ({RATES: [0.5, 0.7]}, [], "rises from 0.5 to 0.7"),
        ({"accept_length": 2.5}, [], "Give --k"),
        ({"spec_decode_draft_tokens": 9, "spec_decode_verified_tokens": 5}, [], "adaptive"),
        ({RATES: [0.5], "enable_adaptive_verification": True}, [], "runs that verify all 1"),
        ({}, ["--trace", "qwen3-4b-dspark"], "no run has adaptive verification"),
        ({"input_lens": [1], "output_lens": [1], "num_prompts": 400}, [], "`input_lens`"),
        ({"server_info": {"speculative_eagle_topk": 8}}, [], "`speculative_eagle_topk`"),
        ({"server_info": {"dp_size": 8}}, [], "`dp_size`"),
        ({"drafter": "eagle3"}, [], "speculates, but has no accepted length"),
        ({}, ["--k", 3], "none speculates"),
        ({}, ["--kv-tokens", 100], "cannot fit the KV cache"),
        ({}, ["--where", "model=m"], "Did you mean 'model_id'"),
        ({}, ["--where", "k=6"], "no run has '6'"),
        ({}, ["--where", "k"], "COLUMN=A,B"),
        ({}, ["0.json"], "named twice"),
        ({}, ["--out", "0.json"], "already exists"),
    ],
)
def test_bad_input(cli, changes, arguments, cause):
    names = save([vllm_result(0, 1), vllm_result(0, 2), vllm_result(0, 4, **changes)])
    result = cli("profile", "fit", *names, "--drafter", "block", "--out", "p.yaml", *arguments)
    assert result.status == 2 and cause in result.err and not Path("p.yaml").exists()


@pytest.mark.parametrize(("decoding", "cap"), [(46, 48), (120, 1024)])
def test_sglangs_default_cap_holds_unless_more_requests_were_decoding(decoding, cap):
    result = vllm_result(3, 128, backend="sglang", output_throughput=decoding / 0.0105)
    run, *_ = read(*save([result, vllm_result(3, 1), vllm_result(3, 2)]))
    assert run.engine.max_num_seqs == cap
