from pathlib import Path

import numpy as np
import pytest
from hypothesis import example, given
from hypothesis import strategies as st
from pytest import approx

from dspark_sim.profiles.costs import verify_ms
from dspark_sim.profiles.files import read_profile, write_profile
from dspark_sim.profiles.profile import Profile
from tests.builders import FLAT, simulate


@pytest.mark.parametrize(
    ("tokens", "ms", "graph_limit", "expected"),
    [
        ([4, 8], [2, 4], None, {1: 2, 6: 3, 8: 4, 10: 5}),
        ([5], [7], None, {1: 7, 500: 7}),
        # The last doubling, 50 to 100, rose by 10, though its end is flat.
        ([1, 50, 60, 100], [1, 10, 20, 20], None, {100: 20, 150: 30}),
        ([1, 100], [9, 5], None, {200: 5}),
        ([2, 8, 16, 32], [1, 2, 10, 18], 8, {1: 1, 3: 2, 8: 2, 9: 10, 16: 10, 24: 14, 34: 19}),
        ([2, 8, 16, 32], [1, 2, 10, 18], 12, {8: 2, 9: 10, 12: 10}),
        ([4, 8, 16], [1, 2, 10], 8, {9: 10, 16: 10, 20: 11}),
        ([4, 8], [1, 2], 8, {5: 2, 12: 3}),
    ],
)
def test_verify_curve(tokens, ms, graph_limit, expected):
    profile = Profile(version=1, verify={"tokens": tokens, "ms": ms}, graph_limit=graph_limit)
    assert verify_ms(profile, np.array(list(expected))) == approx(list(expected.values()))


@pytest.mark.parametrize(
    ("changes", "warning"),
    [
        ({"verify": {"tokens": [1, 8], "ms": [1, 2]}}, "ends at 8. Their cost is extrapolated"),
        ({"verify": {"tokens": [64, 999], "ms": [1, 2]}}, "starts at 64"),
        ({"verify": {"tokens": [1, 9, 999], "ms": [2, 1, 5]}}, "cheaper with more tokens (1 to 9)"),
        ({"draft": {"block": {"requests": [1, 2], "ms": [1, 1]}}}, "4 requests, but the profile"),
        ({"draft": {}}, "no block draft cost"),
        ({"provenance": {"kind": "synthetic"}}, "is synthetic"),
    ],
)
def test_warnings(changes, warning):
    sound = FLAT | {"draft": {"block": {"requests": [1, 64], "ms": [1, 1]}}}
    for profile in (sound, sound | changes):
        warnings = simulate(profile, policies=[{"type": "fixed"}]).warnings
        assert any(warning in text for text in warnings) == (profile is not sound)


def test_show(cli):
    result = cli("profile", "show", "v4-flash-b300", "--out", "costs.svg")
    assert result.status == 0 and "20.63" in result.out and "not what a serving step" in result.out
    assert b"<svg" in Path("costs.svg").read_bytes()


@given(text=st.text(), ms=st.floats(1e-12, 1e6))
@example(text="1e5", ms=1e-7)
@example(text="no\x85", ms=1e5)
def test_a_written_profile_reads_back_equal(tmp_path_factory, text, ms):
    profile = Profile(
        version=1,
        verify={"tokens": [1, 2], "ms": [ms, 3]},
        provenance={"source": text, "caveats": [text], "details": {text: [ms, None, text]}},
    )
    path = tmp_path_factory.getbasetemp() / "written.yaml"
    write_profile(profile, path)
    assert read_profile(path) == profile
    assert read_profile(path).model_fields_set == {"version", "verify", "provenance"}
    assert "tokens: [1, 2]" in path.read_text()


FINE = {"tokens": [1, 2, 4, 8, 16, 32, 64, 128], "ms": [5, 6, 7, 8, 9, 10, 11, 12]}


@pytest.mark.parametrize(
    ("verify", "flags", "warnings"),
    [
        (FINE, [], []),
        (FINE, ["--concurrency", "8,64", "--gamma", 3], ["coarse at concurrency 64:", "up to 256"]),
        (FINE | {"ms": [5, 5, 5, 5, 9, 10, 11, 12]}, [], ["trim to any purpose at concurrency 1:"]),
        (FINE | {"ms": [5, 5, 5, 5, 9, 10, 11, 12]}, ["--concurrency", 4], []),
        (FINE | {"ms": [5, 6, 7, 8, 9, 8, 11, 12]}, [], ["cheaper with more tokens (16 to 32)"]),
        ({"tokens": [1, 512], "ms": [5, 99]}, ["--concurrency", 8], ["9 to 64 tokens it lists no"]),
        ({"tokens": [64], "ms": [5]}, [], ["never trim", "too coarse", "past 64 look free"]),
    ],
)
def test_show_checks_the_table_against_the_load(cli, verify, flags, warnings):
    write_profile(Profile(version=1, gpus=1, verify=verify), Path("profile.yaml"))
    lines = cli("profile", "show", "profile.yaml", *flags).err.splitlines()
    assert len(lines) == len(warnings) and all(map(str.__contains__, lines, warnings))


def test_show_has_every_term(cli):
    terms = {
        "host_ms_per_step": 0.5,
        "host_ms_per_request": 0.25,
        "kv_read_ms_per_token": 0.002,
        "prefill_attention_ms_per_pair": 1e-6,
        "pipeline_steps": 2,
        "frontend_ms": 3.5,
    }
    draft = {"block": {"requests": [1, 4], "ms": [1, 1.75], "ms_per_token": 0.125}}
    write_profile(Profile(version=1, verify=FINE, draft=draft, **terms), Path("profile.yaml"))
    out = cli("profile", "show", "profile.yaml", "--concurrency", 4, "--context", 1000).out
    assert all(f"{key}: {value}" in out for key, value in terms.items())
    assert "autoregressive pass: not stated" in out and "block.ms_per_token: 0.125" in out
    assert f"{7 + 1.75 + 4 * 0.125 + 0.5 + 4 * 0.25 + 4000 * 0.002:.2f}" in out


@pytest.mark.parametrize("load", ["0", "1,,2", "many", "1e9", "99999"])
def test_show_refuses_a_bad_load(cli, load):
    result = cli("profile", "show", "v4-flash-b300", "--concurrency", load)
    assert result.status == 2 and "--concurrency" in result.err
