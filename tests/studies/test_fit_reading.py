"""What `profile fit` reads from each kind of result, and what it refuses."""

import json
from dataclasses import replace
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from pytest import approx

from dspark_sim import InputError
from dspark_sim.benchmark_results import read_benchmarks
from dspark_sim.profiles.drafters import AUTOREGRESSIVE, BLOCK
from dspark_sim.profiles.files import read_profile
from dspark_sim.studies.fit.reading import Assumptions, to_runs
from dspark_sim.studies.fit.runs import simulate
from dspark_sim.workloads.traffic import generate
from tests.studies.test_fit import save, vllm_result

RESULTS = Path(__file__).parents[1] / "fixtures" / "results"
TABLES = [RESULTS / f"vllm-table-c{load}.txt" for load in (1, 8, 32)]
SGLANG_TABLE = """============ Serving Benchmark Result ============
Backend:                                 sglang
Traffic request rate:                    4.0
Max request concurrency:                 not set
Successful requests:                     100
Total input tokens:                      20000
Total generated tokens:                  10100
Total generated tokens (retokenized):    9000
Output token throughput (tok/s):         400.00
Peak output token throughput (tok/s):    900.00
Concurrency:                             4.20
Accept length:                           1.75
Mean E2E Latency (ms):                   1050.00
Mean TTFT (ms):                          50.00
==================================================
"""
INFERENCEX = {
    **{"hw": "h200", "model": "m", "framework": "sglang", "precision": "fp8", "tp": 4, "ep": 1},
    **{"dp_attention": "false", "disagg": False, "spec_decoding": "none"},
    **{"conc": 8, "isl": 1000, "osl": 500, "tput_per_gpu": 570.0, "output_tput_per_gpu": 190.0},
    **{"mean_ttft": 0.12, "mean_tpot": 0.0101, "mean_intvty": 99.0},
}


def read(*paths, where=(), drafter=AUTOREGRESSIVE, k=None, engine=None, accept_len=None):
    """The runs, and the warnings as one text."""
    paths = [path if Path(path).exists() else RESULTS / path for path in paths]
    notes, given = [], Assumptions(drafter, k, engine or {}, accept_len)
    runs = to_runs(read_benchmarks(list(map(Path, paths)), where), given, notes.append, least=1)
    return runs, " ".join(notes)


def shapes(runs):
    return [
        (run.workload.concurrency, run.workload.requests, run.prompt_tokens, run.output_tokens)
        for run in runs
    ]


def figures(runs):
    return [[run.figure(name) for run in runs] for name in ("throughput", "TPOT", "TTFT")]


def placeless(runs):
    return [replace(run, place="") for run in runs]


def test_vllms_printed_tables():
    runs, _ = read(*TABLES)
    assert shapes(runs) == [(load, 96, 75, 256) for load in (1, 8, 32)]
    assert figures(runs) == [[231.4, 1602.7, 4420.1], [4.25, 4.81, 6.7], [21.3, 33.9, 78.2]]
    assert {(run.policy.k, run.survival) for run in runs} == {(3, (0.615, 0.3425, 0.17))}


@pytest.mark.parametrize(
    "pasted",
    [
        lambda text: text.replace("\n", "\n> "),
        lambda text: text.replace("\n", "\n2026-03-02T09:00:10Z \x1b[0m").replace("  ", "\xa0"),
        lambda text: text.replace("=" * 50, ""),
        lambda text: text.replace("Serving Benchmark Result", ""),
    ],
)
def test_tables_pasted_into_one_file(pasted):
    Path("all.txt").write_text(pasted("".join(map(Path.read_text, TABLES))), encoding="utf-8")
    assert placeless(read("all.txt")[0]) == placeless(read(*TABLES)[0])


def test_earlier_versions_print_the_load_above_the_table():
    table = TABLES[1].read_text().replace("Maximum request concurrency", "Other")
    above = "Traffic request rate: {}\nMaximum request concurrency: {}\n"
    Path("a.txt").write_text(above.format("inf", 8) + table + above.format(6.0, None) + table)
    loads = [(run.workload.concurrency, run.workload.rate) for run in read("a.txt")[0]]
    assert loads == [(8, None), (None, 6)]
    Path("b.txt").write_text(table)
    with pytest.raises(InputError, match="line 2: states no load"):
        read("b.txt")


def test_sglangs_printed_table():
    Path("a.txt").write_text(SGLANG_TABLE)
    [run], _ = read("a.txt", k=2)
    assert shapes([run]) == [(None, 100, 200, 101)] and figures([run]) == [[400], [10], [50]]
    assert run.survival == approx((0.5, 0.25)) and run.engine.prefill == "first"


def test_guidellm():
    runs, _ = read("guidellm.json")
    assert shapes(runs) == [(10240, 100, 256, 128)] * 3
    assert figures(runs) == [[256, 1024, 2048], [8, 8.9, 10.7], [30, 36, 51]]
    for run, rate in zip(runs, (2, 8, 16), strict=True):
        assert np.diff(generate(run.workload, 0, 0).due_ns) == approx(1e9 / rate, rel=1e-4)


def test_guidellms_closed_loops():
    report = json.loads((RESULTS / "guidellm.json").read_text())
    strategies = ({"type_": "synchronous"}, {"type_": "concurrent", "streams": 16})
    for run, strategy in zip(report["benchmarks"], strategies, strict=False):
        run["config"]["strategy"] = strategy
    report["benchmarks"][1]["metrics"]["request_totals"]["incomplete"] = 16
    (alone, cut, _), notes = read(*save([report]))
    assert shapes([alone, cut]) == [(1, 100, 256, 128), (16, 116, 256, 128)]
    assert cut.figure("throughput") is None and "unfinished" in notes


@pytest.mark.parametrize("name", ["runs.json", "runs.csv"])
def test_inferencex(name):
    table = pd.DataFrame([INFERENCEX, INFERENCEX | {"spec_decoding": "mtp"}])
    table.to_csv(name) if name.endswith("csv") else table.to_json(name, orient="records")
    with pytest.raises(InputError, match="Give --accept-len"):
        read(name)
    runs, notes = read(name, drafter=None, k=1, accept_len=1.8)
    assert shapes(runs) == [(8, 80, 900, 450)] * 2 and "80% to 100%" in notes
    assert figures(runs) == [[760] * 2, [10.1] * 2, [120] * 2]
    assert runs[1].policy.drafter == AUTOREGRESSIVE and runs[1].survival == approx((0.8,))


@pytest.mark.parametrize(
    ("changes", "cause"),
    [
        ({"dp_attention": "true"}, "`dp_attention`"),
        ({"disagg": True}, "`disagg`"),
        ({"hw": "b200"}, "different `hw`"),
        ({"tp": 8}, "different `tp`"),
    ],
)
def test_inferencex_deployments_are_not_mixed(changes, cause):
    with pytest.raises(InputError, match=cause):
        read(*save([INFERENCEX, INFERENCEX | changes]))


@pytest.mark.parametrize(
    "name",
    ["vllm-no-oversample.json", "vllm-all-prompts.json", "vllm-even-arrivals.json"],
)
def test_vllms_results(name):
    runs, _ = read(name)
    assert shapes(runs) == [(load, 4 * load, 128, 64) for load in (1, 8, 32)]
    assert [run.policy.k for run in runs] == [3] * 3
    gap_ns = 2e6 if "even" in name else 0
    assert np.diff(generate(runs[2].workload, 0, 0).due_ns) == approx(gap_ns, rel=1e-4)


def test_a_sweep_lists_its_lengths():
    table = pd.read_csv(RESULTS / "sweep-detailed.csv").assign(itls=str([0.012345] * 20_000))
    table.to_csv("sweep.csv", index=False)
    runs, notes = read("sweep.csv")
    assert [run.listed_lengths for run in runs] == [((128,) * n, (64,) * n) for n in (4, 32, 128)]
    assert "mean lengths" not in notes


def test_each_run_of_a_sweep_has_its_own_limits():
    runs, _ = read("sweep-mixed.csv")
    limits = {(r.policy.k, r.engine.max_num_seqs, r.engine.max_num_batched_tokens) for r in runs}
    assert limits == {(0, 256, 2048), (3, 64, 512)}
    given = {"max_num_seqs": 64, "max_num_batched_tokens": 512}
    only = {"where": ["max_num_seqs=64"]}
    assert read("sweep-mixed.csv", **only) == read("sweep-mixed.csv", **only, engine=given)


def test_replayed_times_are_a_closed_loop_only_under_a_full_cap():
    runs, notes = read("sglang-trace-times.jsonl", drafter=BLOCK)
    loads = [(run.workload.concurrency, run.workload.rate, run.policy.k) for run in runs]
    assert loads == [(1, None, 7), (8, None, 7), (32, None, 7)] and "times are unknown" in notes
    for cap in (None, 2):
        with pytest.raises(InputError, match="own times"):
            read(*save([vllm_result(request_rate="trace", max_concurrency=cap)]))


def test_a_batch_size_schedule_gives_each_run_its_length():
    runs, _ = read("vllm-schedule.json")
    assert [run.survival for run in runs] == [(0.8, 0.6, 0.45), (0.8,), (0.8,)]
    runs, _ = read("short-drafts.jsonl", where=["max_concurrency=1,16"])
    assert [run.survival for run in runs] == [(0.77, 0.31, 0.28)] * 2


@pytest.mark.parametrize(
    ("name", "cause"),
    [
        ("short-drafts.jsonl", "line 3: it has 1.45 drafts a round.* only 178 of 12,800 tokens"),
        ("sglang-dp-attention.jsonl", r"`attn_dp_size` \(8\)"),
        ("sglang-two-pools.jsonl", "`prefill` and `decode` pools"),
    ],
)
def test_what_a_fit_does_not_simulate_is_refused(name, cause):
    with pytest.raises(InputError, match=cause):
        read(name)


@pytest.mark.parametrize(
    ("settings", "cause"),
    [
        ({"speculative_config": "{'method': 'suffix'}"}, "suffix decoding"),
        ({"data-parallel-size": "2"}, "`data_parallel_size`"),
        ({"random_prefix_len": 512}, "prefix caching"),
        ({"request_rate": 1.0, "mean_tpot_ms": None}, "just the rate that was offered"),
    ],
)
def test_a_sweeps_settings_are_checked(settings, cause):
    with pytest.raises(InputError, match=cause):
        read(*save([vllm_result(**settings)]))


def test_cached_prompts_are_noticed():
    assert "prefix caching" in read("cached-prompts.jsonl")[1]
    repeated = [
        vllm_result(0, load, mean_ttft_ms=ms, total_input_tokens=800_000)
        for load, ms in ((1, 200.0), (4, 40.0))
    ]
    assert "prefix caching" in read(*save(repeated))[1]
    assert "prefix caching" not in read(*TABLES)[1]


def test_the_drafter_is_needed_only_where_a_run_does_not_name_it():
    assert read("guidellm.json", drafter=None)[0][0].policy.drafter is None
    assert read("sglang-trace-times.jsonl", drafter=None)[0][0].policy.drafter == BLOCK
    with pytest.raises(InputError, match="Give --drafter"):
        read(*TABLES, drafter=None)


def test_throughput_alone_is_fitted(cli):
    table = pd.read_csv(RESULTS / "throughput-only.csv")
    table[["completed", "total_input_tokens", "total_output_tokens"]] //= 2
    table.to_csv("runs.csv", index=False)
    result = cli("profile", "fit", "runs.csv", "--drafter", "autoregressive", "--out", "p.yaml")
    assert result.status == 0 and "on throughput alone" in result.err
    runs, profile = read("runs.csv")[0], read_profile(Path("p.yaml"))
    assert shapes(runs)[0] == (4, 440, 220, 512)
    ours = [simulate(run, profile)["output_tok_s"] for run in runs]
    assert ours == approx([247, 500, 691, 1256], rel=0.03)


def test_a_poor_fit_says_so_first(cli):
    result = cli("profile", "fit", RESULTS / "poor-fit.csv", "--out", "p.yaml")
    provenance = read_profile(Path("p.yaml")).provenance
    for text in (result.out, provenance.caveats[0]):
        assert text.startswith("The fit is poor")
    own, believed = (provenance.details[f"median_and_largest_error{s}"] for s in ("", "_left_out"))
    assert all(np.all(np.array(believed[name]) >= own[name]) for name in own)


@pytest.mark.parametrize(
    ("above", "key"),
    [
        ("Namespace(dataset_name='random', random_prefix_len=2000)", "random_prefix_len"),
        ("$ vllm bench serve --dataset-name prefix_repetition", "dataset_name"),
        ("Namespace(dataset_name='random', random_prefix_len=0)", None),
        ('{"method": "mtp", "num_speculative_tokens": 3}', None),
    ],
)
def test_the_arguments_above_a_printed_table(above, key):
    Path("run.txt").write_text(f"{above}\n{TABLES[1].read_text()}")
    if key:
        with pytest.raises(InputError, match=f"`{key}`.*prefix caching"):
            read("run.txt")
    else:
        assert shapes(read("run.txt")[0]) == [(8, 96, 75, 256)]


def test_a_table_in_markdown_and_runs_in_a_page():
    header = "| max_concurrency | input_tokens | output_tokens | output_throughput |"
    Path("runs.md").write_text(f"{header}\n|---|--:|:---:|---|\n| 8 | 100 | 50 | 700 |\n")
    assert shapes(read("runs.md")[0]) == [(8, 80, 100, 50)]
    Path("page.json").write_text(json.dumps({"data": [INFERENCEX]}))
    assert shapes(read("page.json")[0]) == [(8, 80, 900, 450)]


@pytest.mark.parametrize(
    ("row", "refused"),
    [
        ("4;1.000;900;9", "`isl` is '1.000'"),
        ("4;8.192;900;9", "`isl` is '8.192'"),
        ("1.000;1000;900;9", "`conc` is '1.000'"),
        ("4;1000;1.250;9,5", "`output_throughput` is '1.250'"),
        ("4;1000;1.250;9.125", None),
    ],
)
def test_a_point_that_may_group_thousands_is_refused(row, refused):
    Path("a.csv").write_text(f"conc;isl;output_throughput;mean_tpot_ms\n{row}\n")
    if refused:
        with pytest.raises(InputError, match=f"line 2: {refused}.*thousands separators"):
            read_benchmarks([Path("a.csv")], ())
    else:
        [run] = read_benchmarks([Path("a.csv")], ()).values()
        assert (run.input_tokens, run.output_throughput, run.mean_tpot_ms) == (1000, 1.25, 9.125)
