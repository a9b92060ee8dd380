"""`profile import` and `export`, against SGLang's documented lookups and simulated step times."""

import json
from bisect import bisect_right
from pathlib import Path

import numpy as np
import pytest
import yaml
from hypothesis import given
from hypothesis import strategies as st
from pytest import approx

from dspark_sim.profiles.costs import decode_costs
from dspark_sim.profiles.files import read_profile
from dspark_sim.profiles.profile import Profile
from dspark_sim.profiles.sglang_tables import AdditiveTable
from tests.builders import SLOPED, constant_trace, simulate

SPS = {
    "sample_batch_tokens": [8, 32, 64],
    "sample_steps_per_sec": [100.0, 80.0, 50.0],
    "max_batch_tokens": 64,
}
ADDITIVE = {
    "bias_seconds": 0.01,
    "bs_probes": [1, 9],
    "alpha_seconds": [0.0, 0.002],
    "m_probes": [0, 64],
    "theta_seconds": [0.0, 0.008],
}
BENT = ADDITIVE | {"bs_probes": [1, 4, 9], "alpha_seconds": [0, 0.003, 0.004]}
# Invented, in the shape that SGLang's profiler writes: blocks of 6, and times at full precision.
PROFILED_SPS = {
    "sample_batch_tokens": [6, 12, 24, 48, 96, 144, 192],
    "sample_steps_per_sec": [1000 / ms for ms in (21.3, 21.7, 26.9, 33.1, 47.3, 55.9, 64.7)],
    "max_batch_tokens": 192,
}
PROFILED_ADDITIVE = {
    "bias_seconds": 0.19 / 3,
    "bs_probes": [1, 2, 4, 8, 16],
    "alpha_seconds": [ms / 7000 for ms in (0, 130, 370, 790, 1210)],
    "m_probes": [0, 64, 128],
    "theta_seconds": [0.0, 0.011 / 3, -0.023 / 3],
}


def sglang_ms(table, requests, tokens):
    if "bias_seconds" in table:
        alpha = np.interp(requests, table["bs_probes"], table["alpha_seconds"])
        theta = np.interp(tokens, table["m_probes"], table["theta_seconds"])
        return 1000 * (table["bias_seconds"] + alpha + theta)
    probe = max(bisect_right(table["sample_batch_tokens"], tokens) - 1, 0)
    return 1000 / table["sample_steps_per_sec"][probe]


def step_ms(profile, requests, tokens):
    by_tokens, by_requests = decode_costs(profile, requests, tokens, 0)
    return by_tokens[tokens] + by_requests[requests]


def rounds(shapes, ms):
    lines = [
        {"batch_size_per_rank": n, "batch_tokens": m, "frac": None, "steps_per_sec": 1e3 / ms(n, m)}
        for n, m in shapes
    ]
    return "".join(f"{json.dumps(line)}\n" for line in lines)


@pytest.fixture
def imported(cli):
    def run(content, *flags):
        Path("table").write_text(content if isinstance(content, str) else json.dumps(content))
        result = cli("profile", "import", "table", "--out", "imported.yaml", *flags)
        if result.status == 0:
            result.profile = read_profile(Path("imported.yaml"))
        return result

    return run


def test_sps_is_linear_between_probes_and_keeps_growing(imported):
    profile = imported(SPS, "--gpus", 8, "--model", "m", "--kind", "published").profile
    assert [step_ms(profile, 1, m) for m in (4, 20, 64, 96)] == approx([10, 11.25, 20, 27.5])
    assert (profile.gpus, profile.provenance.model, profile.provenance.kind) == (
        8,
        "m",
        "published",
    )


@pytest.mark.parametrize("table", [SPS, SPS | {"sample_batch_tokens": [8, 9, 11]}, BENT])
def test_as_planner_believes_what_sglang_does(imported, table):
    result = imported(table, "--as-planner")
    for requests in (1, 3, 9, 50):
        for tokens in (*range(requests, 140), 900):
            expected = sglang_ms(table, requests, tokens)
            assert step_ms(result.profile, requests, tokens) == approx(expected)
    assert "look free" in result.err


@given(
    alpha=st.lists(st.floats(-0.004, 1), min_size=4, max_size=4),
    theta=st.lists(st.floats(-0.004, 1), min_size=3, max_size=3),
)
def test_any_additive_table_keeps_its_times(alpha, theta):
    table = ADDITIVE | {"bs_probes": [2, 4, 9, 16], "alpha_seconds": alpha}
    table |= {"m_probes": [0, 64, 128], "theta_seconds": theta}
    profile = Profile(version=1, **AdditiveTable(**table).profile_fields())
    for requests, tokens in [(1, 1), (2, 9), (5, 32), (9, 64), (13, 100), (16, 128)]:
        expected = sglang_ms(table, requests, tokens)
        assert step_ms(profile, requests, tokens) == approx(expected, abs=1e-5)


@pytest.mark.parametrize(
    ("table", "fixed_ms", "mtp_ms", "none_ms"),
    [(SPS, 11.25, 10, 10), (ADDITIVE, 13.25, 11.75, 11.25), (BENT, 15.5, 12.5, 12)],
)
def test_drafting_is_charged_once_and_runs_say_so(imported, table, fixed_ms, mtp_ms, none_ms):
    profile = imported(table).profile.model_dump(exclude_unset=True)
    results = simulate(
        profile,
        constant_trace(accepted=0),
        engine={"prefill": "none"},
        workload={"concurrency": 4, "requests": 20, "input_tokens": 16, "output_tokens": 1000},
        policies=[{"type": "fixed", "k": 4}, {"type": "mtp", "k": 1}, {"type": "none"}],
    )
    assert results.summary.mean_tpot_ms.tolist() == approx([fixed_ms, mtp_ms, none_ms], rel=1e-3)
    warnings = " ".join(results.warnings)
    assert "`none` and `mtp` policies are charged the block drafter's time" in warnings
    assert "draft cost" not in warnings and "extrapolated" not in warnings
    assert ("up to 1.5 ms below" in warnings) == (table is BENT)


def test_negative_theta_is_kept_and_named(imported):
    table = ADDITIVE | {"m_probes": [0, 64, 128], "theta_seconds": [0, 0.002, -0.003]}
    result = imported(table)
    assert "cheaper with more tokens (64 to 128)" in result.err and "look free" in result.err
    assert step_ms(result.profile, 1, 128) == approx(7)


@pytest.mark.parametrize(("table", "falls"), [(PROFILED_SPS, False), (PROFILED_ADDITIVE, True)])
def test_tables_as_the_profiler_writes_them(imported, table, falls):
    result = imported(table)
    for requests in (1, 2, 4, 8, 16):
        expected = sglang_ms(table, requests, 6 * requests)
        assert step_ms(result.profile, requests, 6 * requests) == approx(expected)
    assert ("64 to 128" in result.err) == falls


def test_static_rounds_take_medians(imported):
    times = iter([10, 20, 99, 22, 11, 21])
    profile = imported(rounds([(1, 8), (4, 32)] * 3, lambda n, m: next(times))).profile
    assert (profile.verify.tokens, profile.verify.ms) == ([8, 32], approx([11, 21]))


@pytest.mark.parametrize("sizes", [(1, 2, 4, 8, 16, 32), (1, 64), (8,)])
def test_compact_rounds_part_tokens_from_requests(imported, sizes):
    def ms(requests, tokens):
        return 5 + 0.3 * requests + 0.05 * tokens

    shapes = [(n, n + int(frac * 7 * n)) for n in sizes for frac in (0.25, 0.5, 1)]
    result = imported(rounds(shapes, ms))
    for requests in range(sizes[0], sizes[-1] + 1):
        tokens = 5 * requests
        assert step_ms(result.profile, requests, tokens) == approx(ms(requests, tokens), rel=1e-3)
    assert "at most 0.0%" in result.out and "cheaper" not in result.out


def test_rounds_that_fall_are_reported(imported):
    result = imported(rounds([(4, 8), (4, 32)], lambda n, m: {8: 12, 32: 10}[m]))
    assert "cheaper with more tokens (8 to 32)" in result.out
    assert result.profile.provenance.details["fit_error"]["worst"] > 0.09


def test_csv(imported):
    profile = imported("Tokens;Time (ms)\n64;6,5\n1;2\n1;3\n1;9\n", "--graph-limit", 64).profile
    assert (profile.verify.tokens, profile.verify.ms) == ([1, 64], [3, 6.5])
    assert profile.graph_limit == 64 and profile.draft.block is None
    assert profile.provenance.kind == "unknown" and "medians of 4" in profile.provenance.source


def test_csv_of_whole_steps(imported):
    flags = ("--column", "B ms", "--includes-drafting")
    profile = imported("tokens,a_ms,b_ms\n1,2,3\n9,4,7\n", *flags).profile
    assert step_ms(profile, 2, 5) == 5 and profile.draft.block and profile.provenance.caveats


@pytest.mark.parametrize(
    ("content", "flags", "message"),
    [
        (SPS | {"sample_batch_tokens": [8, 8, 64]}, [], "sample_batch_tokens[1]: 8 follows 8"),
        (SPS | {"sample_steps_per_sec": [1.0]}, [], "1 values for 3"),
        (SPS | {"sample_steps_per_sec": [9, 0, 1]}, [], "sample_steps_per_sec[1]"),
        (SPS | {"sample_steps_per_sec": [9, float("inf"), 1]}, [], "finite"),
        (SPS, ["--graph-limit", 4], "graph_limit: is below every size"),
        (SPS, ["--column", "ms"], "has no columns"),
        ([SPS, SPS], [], "item 2: is a second table"),
        (ADDITIVE | {"theta_seconds": [0, -0.02]}, [], "could take no time"),
        ({"bias_seconds": 0.01}, [], "'bs_probes' is required"),
        ({"mean_tpot_ms": 3}, [], "use `profile fit`"),
        (rounds([(1, 8), (9, 8)], max), [], "line 2: batch_tokens: is below"),
        (rounds([(1, 8), (2, 16)], max)[:-9], [], "line 2: is not JSON"),
        (rounds([(1, 8)], max), ["--as-planner"], "not a table that SGLang loads"),
        ("tokens,ms\n0,1\n", [], "line 2: `tokens` is '0'"),
        ("tokens;ms\n1;2\n2.000;9\n", [], "line 3: `tokens` is '2.000'"),
        ("tokens,ms\n1,-1\n", [], "line 2: `ms` is '-1'"),
        ("tokens,seconds\n1,1\n", [], "no columns of milliseconds"),
        ("tokens,a_ms,b_ms\n1,1,2\n", [], "choose it with --column"),
        ("tokens,a_ms\n1,1\n", ["--column", "b_ms"], "Did you mean 'a_ms'"),
        ("", [], "has no header row"),
    ],
)
def test_bad_tables(imported, content, flags, message):
    result = imported(content, *flags)
    assert result.status == 2 and message in result.err and "table" in result.err
    assert not Path("imported.yaml").exists()


def test_a_broken_json_file_is_not_blamed_as_csv(cli):
    Path("sps.json").write_text(f"// mine\n{json.dumps(SPS)}")
    result = cli("profile", "import", "sps.json", "--out", "imported.yaml")
    assert result.status == 2 and "line 1: is not JSON" in result.err


def test_nothing_is_overwritten(imported, cli):
    imported(SPS)
    before = Path("imported.yaml").read_text()
    assert imported(ADDITIVE).status == 2
    assert cli("profile", "export", "imported.yaml", "--out", "imported.yaml").status == 2
    assert Path("imported.yaml").read_text() == before


@pytest.mark.parametrize("kind", ["sglang-additive", "sglang-sps"])
def test_sglang_reads_the_profile_back_from_an_export(cli, kind):
    profile = {
        "version": 1,
        "verify": {"tokens": [8, 16, 32, 64], "ms": [2, 3, 10, 14]},
        "graph_limit": 16,
        "draft": {"block": {"requests": [1, 4, 8], "ms": [1, 1, 3]}},
        "host_ms_per_step": 0.5,
        "host_ms_per_request": 0.25,
        "kv_read_ms_per_token": 0.001,
    }
    Path("profile.yaml").write_text(yaml.safe_dump(profile))
    flags = ("--format", kind, "--gamma", 3, "--max-requests", 20, "--context", 100)
    result = cli("profile", "export", "profile.yaml", "--out", "table.json", *flags)
    table = json.loads(Path("table.json").read_text())
    assert table.keys() == (ADDITIVE if "additive" in kind else SPS).keys()
    assert "need up to 80" in result.err and ("overrate" in result.err) == ("sps" in kind)

    for requests in range(1, 21):
        for tokens in range(requests if "additive" in kind else 4 * requests, 4 * requests + 1):
            verify = 2 if tokens <= 8 else 3 if tokens <= 16 else 10 + max(tokens - 32, 0) / 8
            expected = verify + 1 + max(requests - 4, 0) / 2 + 0.5 + 0.35 * requests
            assert sglang_ms(table, requests, tokens) == approx(expected)


@pytest.mark.parametrize(("table", "kind"), [(SPS, "sglang-sps"), (BENT, "sglang-additive")])
def test_round_trip(imported, cli, table, kind):
    imported(table)
    result = cli("profile", "export", "imported.yaml", "--format", kind, "--out", "back.json")
    back = json.loads(Path("back.json").read_text())
    for shape in [(1, 8), (4, 32), (8, 64)]:
        assert sglang_ms(back, *shape) == approx(sglang_ms(table, *shape))
    assert "no block draft cost" not in result.err


def test_export_warns_without_a_drafter(cli):
    Path("profile.yaml").write_text(yaml.safe_dump(SLOPED | {"draft": {}}))
    assert "no block draft cost" in cli("profile", "export", "profile.yaml", "--out", "t.json").err
