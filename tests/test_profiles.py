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
        # The last doubling, 50 to 100, rose by 10, though its end is a shelf.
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
