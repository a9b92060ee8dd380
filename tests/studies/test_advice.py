"""What a plan chooses and advises, against exhaustive search and arithmetic."""

from pathlib import Path

import pandas as pd
import pytest
import yaml
from pytest import approx

import dspark_sim
from dspark_sim.experiment.inputs import open_experiment
from dspark_sim.studies.planning.cases import list_cases
from tests.builders import FLAT, PER_TOKEN, constant_trace, experiment, random_trace
from tests.studies.test_planning import CLOSED, QUICK, evenly_spaced, plan

TRAFFIC = ("--rate", 20, "--input-tokens", 200, "--output-tokens", 20, "--requests", 100)
SMALL = ("plan", "--model", "Qwen/Qwen3-8B", "--gpu", "h100=2", "--workers", 1, "--out", "out")


def estimated(model, rate, input_tokens, slo, **plan_settings):
    return experiment(trace=random_trace()) | {
        "profile": {"model": model, "gpu": "h100", "tp": "auto"},
        "workload": evenly_spaced(rate, input_tokens, 24, count=4 * rate),
        "measure": "whole-run",
        "policies": [{"type": "none"}, {"type": "fixed", "k": [1, 4]}],
        "slo": slo,
        "plan": QUICK | {"max_replicas": 16} | plan_settings,
    }


@pytest.mark.parametrize(
    ("rate", "input_tokens", "slo"),
    [(60, 2000, {"user_tok_s": 60, "ttft_ms": 300}), (40, 300, {"user_tok_s": 220, "ttft_ms": 90})],
)
def test_pruning_finds_what_exhaustive_search_finds(rate, input_tokens, slo):
    settings = estimated("Qwen/Qwen3-8B", rate, input_tokens, slo)
    pruned = dspark_sim.plan(settings, workers=1)
    sizes = {"profile": settings["profile"] | {"tp": [1, 2, 4, 8]}}
    sizes["cluster"] = {"replicas": list(range(1, 1 + int(pruned.table.gpus.max())))}
    grid = dspark_sim.run(settings | sizes | {"repeats": 1}, workers=1).summary
    good = grid[(grid.slo_attainment >= 0.95) & ~grid.overloaded]
    good = good.assign(gpus=good.tp * good.get("replicas", 1))
    assert pruned.table.gpus.tolist() == good.groupby(good.policy != "none").gpus.min().tolist()
    assert len(pruned.discarded) == 12 - 2 and "bound" in set(pruned.discarded.cause)

    for case in list_cases(open_experiment(settings)).cases:
        own = good[(good.policy == case.variant.name) & (good.profile == case.profile_name)]
        least, _, _, excess, _ = case.bound
        assert own.empty or (least <= own.get("replicas", own.tp * 0 + 1).min() and excess <= 1)


def test_auto_tries_expert_layouts_and_discards_those_that_do_not_fit():
    settings = estimated("Qwen/Qwen3-235B-A22B", 10, 100, {"ttft_ms": 1000})
    cases, discarded = list_cases(open_experiment(settings))
    layouts = {case.profile_name.partition("h100-")[2] for case in cases}
    assert layouts >= {"tp8", "tp8-ep8", "tp16", "tp1-ep16-dp16"} and "tp32" not in layouts
    assert discarded[0].profile.endswith("tp1") and "does not fit" in discarded[0].reason


def test_one_command_ranks_and_writes_an_experiment_that_gives_the_same(cli):
    drafting = ("--accept-len", 1.8, "--gamma", 1, "--drafter", "eagle", "--tp", "1,2")
    result = cli(*SMALL, *TRAFFIC, *drafting, "--user-tok-s", 50, "--ttft-ms", 500, "--no-report")
    assert result.status == 0 and "Buy 1 × h100 (1 replica, tp 1)" in result.out
    assert "vllm serve Qwen/Qwen3-8B" in result.out and result.out.count("vllm bench serve") == 2
    table, written = pd.read_csv("out/plan.csv"), Path("out/experiment.yaml").read_bytes()
    assert table.policy.tolist() == ["none", "eagle"] and sorted(table["rank"]) == [1, 2]
    assert table[["gpu", "tp", "cost_per_hour"]].to_numpy().tolist() == [["h100", 1, 2]] * 2

    again = cli("plan", "out/experiment.yaml", "--out", "out", "--no-report", "--workers", 1)
    assert "simulated 0" in again.err and Path("out/experiment.yaml").read_bytes() == written
    assert pd.read_csv("out/plan.csv").equals(table)


@pytest.mark.parametrize(
    ("model", "method", "assumed"),
    [
        ("Qwen3-8B", "mtp", "This assumes an MTP head, but the model's config has none"),
        ("MiMo-7B-Base", "mtp", ""),
        ("Qwen3-8B", "eagle", "This assumes that you have, or will train, this model's eagle"),
    ],
)
def test_the_answer_names_a_drafter_that_it_assumes(model, method, assumed):
    settings = estimated(model, 5, 100, {"ttft_ms": 900})
    settings["profile"]["tp"] = 1
    settings["policies"] = [{"type": "mtp", "k": 1, "method": method}]
    [buy] = [own for own in dspark_sim.plan(settings, workers=1).answer if own.startswith("Buy")]
    assert assumed in buy and ("assumes" in buy) == bool(assumed)


def test_mtp_is_named_as_assumed_on_any_profile_and_when_it_loses():
    profile = PER_TOKEN | {"provenance": {"kind": "measured", "model": "Qwen3-8B"}}
    policies = [{"type": "none"}, {"type": "mtp", "k": 1}]
    found = plan(profile, trace=constant_trace(accepted=0, gamma=1), policies=policies)
    assert found.answer[-1].startswith("The options with `mtp` assume an MTP head")


def test_the_defaults_leave_out_mtp_and_say_why(cli):
    options = ("--accept-len", 1.8, "--gamma", 1, "--tp", 1, "--ttft-ms", 500, "--no-report")
    assert cli(*SMALL, *TRAFFIC, *options, "--set", "plan.sensitivity=0").status == 0
    assert "mtp" not in set(pd.read_csv("out/trials.csv").policy)
    assert "no MTP layer" in pd.read_csv("out/discarded.csv").set_index("policy").reason["mtp"]


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        (("--ttft-ms", 9), "no traffic"),
        (TRAFFIC, "no SLO"),
        (("--rate", 2, "--ttft-ms", 9), "no lengths"),
        ((*TRAFFIC, "--ttft-ms", -9), "--ttft-ms: slo.ttft_ms"),
        ((*TRAFFIC, "--ttft-ms", 9, "--gpu", "h100=2,h200"), "h200 has no price"),
        ((*TRAFFIC, "--ttft-ms", 9, "--gpu", "h100=2,5"), "points in the prices"),
        ((*TRAFFIC, "--ttft-ms", 9, "--gpu", "h100=2,H100=3"), "H100 is there twice"),
        ((*TRAFFIC, "--ttft-ms", 9, "--drafter", "egale"), "eagle"),
        ((*TRAFFIC, "--ttft-ms", 9, "capacity"), "--model: is for planning without"),
    ],
)
def test_bad_options_are_named(cli, options, cause):
    result = cli(*SMALL, *options)
    assert result.status == 2 and cause in result.err


def test_rank_saving_range_and_break_even():
    """A step takes 4 ms and 1 ms a request, so 99.9 tok/s allows 6 requests, or 26 at 3 tokens."""
    profile = FLAT | {"verify": {"tokens": [1, 99], "ms": [4, 4]}, "host_ms_per_request": 1}
    profile |= {"error_band": {"low": -0.5, "high": 0.25}}
    workload = CLOSED["workload"] | {"concurrency": 24, "requests": 24, "output_tokens": 121}
    found = plan(
        profile,
        trace=constant_trace(accepted=2, gamma=2),
        workload=workload,
        policies=[{"type": "none"}, {"type": "fixed", "k": 2}],
        slo={"user_tok_s": 99.9, "attainment": 0.5},
        plan={"price_per_gpu_hour": 2, "acceptance_error": 0},
    )
    columns = ["rank", "gpus", "saving", "gpus_low", "gpus_high"]
    assert found.table[columns].to_numpy().tolist() == [[2, 4, 0, 2, 6], [1, 1, 0.75, 1, 2]]
    assert "Speculation saves 3 GPUs and 4,380 a month (75%)" in " ".join(found.answer)
    # On three replicas a step takes 12 ms, which has to emit 1.2 tokens.
    assert found.table.break_even_accept_len[1] == approx(1.2, abs=0.1)


def test_a_range_without_an_upper_end_is_in_words(cli):
    """Steps of 10 ms give 100 tok/s, and no fleet makes up for steps half as long again."""
    profile = FLAT | {"error_band": {"low": -0.1, "high": 0.5}}
    settings = experiment(profile, **CLOSED | {"slo": {"user_tok_s": 90}}, plan={"prune": True})
    Path("e.yaml").write_text(yaml.safe_dump(settings))
    result = cli("plan", "e.yaml", "--workers", 1, "--no-report")
    assert "1 at best, SLO missed at worst" in result.out


SPIKE = {
    "schedule": [{"duration_s": s, "rate": r} for s, r in [(40, 20), (1, 50), (39, 20)]],
    "burstiness": 1e6,
    "input_tokens": 1,
    "output_tokens": 3,
}


def test_a_peak_is_named_and_a_window_makes_it_binding():
    """One slot serves 33 requests a second."""
    settings = {"workload": SPIKE, "engine": {"max_num_seqs": 1}}
    loose = plan(FLAT, **settings, slo={"ttft_ms": 50})
    row = loose.table.iloc[0]
    assert (row.gpus, row.gpus_for_every_window) == (1, 2) and row.worst_window_attainment < 0.2
    assert "from 40 to 41 s" in " ".join(loose.answer)
    strict = plan(FLAT, **settings, slo={"ttft_ms": 50, "window_s": 10}).table.iloc[0]
    assert (strict.gpus, strict.worst_window_attainment) == (2, 1)
    busiest = plan(FLAT, **settings, slo={"ttft_ms": 50}, plan=QUICK | {"busiest_s": 1})
    assert busiest.table[["gpus", "rate"]].to_numpy().tolist() == [[2, 50]]


@pytest.mark.parametrize("as_log", [False, True])
def test_each_hour_gets_its_own_fleet(as_log):
    """A request holds a replica for 50 s, and one comes every 60 s, 20 s and never."""
    periods = [{"duration_s": 3600, "rate": rate} for rate in (1 / 60, 0, 1 / 20)]
    workload = {"schedule": periods, "burstiness": 1e6, "input_tokens": 1, "output_tokens": 1}
    if as_log:
        times = [*range(0, 3600, 60), *range(7200, 10_801, 20)]
        rows = "".join(f"{time},1,1\n" for time in times)
        Path("a.csv").write_text("arrived_at,num_prefill_tokens,num_decode_tokens\n" + rows)
        workload = {"arrivals": "a.csv"}
    slow = FLAT | {"verify": {"tokens": [1], "ms": [50_000]}}
    settings = {"workload": workload, "engine": {"max_num_seqs": 1}, "slo": {"ttft_ms": 51_000}}
    found = plan(slow, **settings)
    assert found.hours.gpus.tolist() == [1, 1, 3]
    assert "takes 5.0 GPU-hours, which saves 4.0 (44%)" in " ".join(found.answer)
    busiest = plan(slow, **settings, plan=QUICK | {"busiest_s": 600})
    assert busiest.table.rate[0] == approx(1 / 20, rel=0.05)


def test_a_batch_is_sized_for_its_deadline():
    """1,200 tokens take 1.2 s of a replica."""
    batch = {"concurrency": 60, "requests": 60, "input_tokens": 1, "output_tokens": 20}
    row = plan(workload=batch, slo={"deadline_s": 0.35}).table.iloc[0]
    assert (row.gpus, row.duration_s) == (4, approx(0.3))


@pytest.mark.parametrize(
    ("slo", "relaxed"),
    [
        ({"user_tok_s": 200, "ttft_ms": 50}, {"user_tok_s": 97.1}),
        ({"user_tok_s": 200, "ttft_ms": 4}, {"user_tok_s": 77.7, "ttft_ms": 10.3}),
    ],
)
def test_the_limit_to_relax_is_named_and_is_enough(cli, slo, relaxed):
    settings = experiment(FLAT, **CLOSED | {"slo": slo}, plan=QUICK | {"max_replicas": 2})
    Path("e.yaml").write_text(yaml.safe_dump(settings))
    result = cli("plan", "e.yaml", "--workers", 1, "--no-report")
    assert result.status == 1
    assert all(f"`{key}` at {value} instead" in result.out for key, value in relaxed.items())
    assert plan(FLAT, slo=slo | relaxed).feasible


def test_a_gap_limit_keeps_prompts_away_from_decodes():
    """A prompt takes 30 ms and its answer 20 ms more, and one comes every 40 ms."""
    workload = evenly_spaced(25, 30, 21, count=40)
    found = plan(PER_TOKEN, workload=workload, slo={"itl_ms": 10, "ttft_ms": 1000})
    assert found.table.gpus.tolist() == [2]


def test_tune_follows_a_batch_as_it_empties(cli):
    """Drafts are free up to 64 tokens and dear beyond, and about four requests are long."""
    lengths = {"type": "choice", "values": [20, 2000], "weights": [127, 1]}
    batch = {"concurrency": 512, "requests": 512, "input_tokens": 1, "output_tokens": lengths}
    profile = FLAT | {"verify": {"tokens": [1, 64, 1064], "ms": [10, 10, 1010]}}
    policies = [{"type": "mtp", "k": 4}]
    settings = experiment(profile, random_trace(), workload=batch, policies=policies)
    Path("e.yaml").write_text(yaml.safe_dump(settings | {"measure": "whole-run"}))
    result = cli("tune", "e.yaml", "--out", "out", "--workers", 1)
    assert "The last request ends after" in result.out and "too short" not in result.err
    ends_s = pd.read_csv("out/tune.csv").groupby("setting").duration_s.first()
    assert ends_s["vllm-schedule"] < 0.95 * ends_s["best-length"]
    config = yaml.safe_load(Path("out/vllm-schedule.json").read_text())
    schedule = config["num_speculative_tokens_per_batch_size"]
    assert (schedule[0][2], schedule[-1][2]) == (4, 1)


def test_a_fitted_profile_is_priced_by_its_gpu():
    fitted = PER_TOKEN | {"provenance": {"kind": "fitted", "hardware": "1 × A100-SXM4-80GB"}}
    found = plan(fitted, plan=QUICK | {"price_per_gpu_hour": {"h100": 3, "a100": 2}})
    assert found.table.cost_per_hour.tolist() == [10]


def test_a_policy_with_its_own_profile_is_one_row_at_its_own_price():
    prices = {"h100": 2, "h200": 3, "b200": 5}
    settings = estimated("Qwen/Qwen3-8B", 5, 100, {"ttft_ms": 900}, price_per_gpu_hour=prices)
    settings["profile"] |= {"gpu": ["h100", "h200"], "tp": 1}
    own = {"model": "Qwen/Qwen3-8B", "gpu": "b200", "tp": 2}
    settings["policies"] = [{"type": "none"}, {"type": "fixed", "k": 1, "profile": own}]
    table = dspark_sim.plan(settings, workers=1).table.sort_values("rank")
    assert table.cost_per_hour.tolist() == [2, 3, 10]
    assert table.profile.tolist() == [f"Qwen3-8B-{n}" for n in ("h100-tp1", "h200-tp1", "b200-tp2")]


def test_a_profile_on_other_gpus_does_not_take_the_experiments_price():
    settings = estimated("", 5, 100, {"ttft_ms": 900}, price_per_gpu_hour={"v4-flash-b300": 6})
    settings["profile"] = "v4-flash-b300"
    settings["policies"] = [{"type": "none", "profile": "qwen3-8b-h100"}]
    with pytest.raises(dspark_sim.InputError, match="no price for the profile 'qwen3-8b-h100'"):
        list_cases(open_experiment(settings))
