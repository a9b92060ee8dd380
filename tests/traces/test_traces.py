import json
from dataclasses import replace
from pathlib import Path

import numpy as np
import pandas as pd
import pyarrow.parquet as pq
import pytest
from pytest import approx

from dspark_sim import InputError
from dspark_sim.provenance import Provenance
from dspark_sim.traces.calibration import fit_temperatures, scale, with_temperatures
from dspark_sim.traces.files import read_trace, write_trace
from dspark_sim.traces.statistics import area_under_curve, calibration_error
from tests.builders import drawn_trace, random_trace

CSV = """request,position,accepted,conf_1,conf_2
a,0,1,0.9,0.5
a,1,2,0.1,0.1
a,2,0,0.25,0.5
a,3,2,0.8,0.5
a,4,1,0.5,0.5
a,5,0,0.5,0.5
"""


def read(text, encoding="utf-8"):
    Path("t.csv").write_bytes(text.encode(encoding))
    return read_trace(Path("t.csv"))


def test_inspect_scores_survival_over_visited_anchors(cli):
    """The walk visits rows 0, 2 and 3. Rows 4 and 5 are cut short by the end."""
    Path("t.csv").write_text(CSV)
    stats = json.loads(cli("trace", "inspect", "t.csv", "--json").out)
    assert (stats["rows"], stats["gamma"], stats["accept_len"]) == (6, 2, approx(2))
    assert stats["survival"] == approx([2 / 3, 1 / 3])
    assert stats["auc"] == approx([1, 0.5])
    assert stats["ece"] == approx([(0.1 + 0.25 + 0.2) / 3, (0.125 + abs(0.45 + 0.4 - 1)) / 3])
    assert stats["provenance"]["kind"] == "unknown"
    assert not list(Path().glob("*.png"))
    assert cli("trace", "inspect", "t.csv").status == 0
    assert Path("t-reliability.png").read_bytes().startswith(b"\x89PNG")


def test_auc_equals_counting_pairs():
    rng = np.random.default_rng(0)
    predicted = rng.random(300).round(1)
    observed = rng.random(300) < predicted
    differences = predicted[observed, None] - predicted[~observed]
    assert area_under_curve(predicted, observed) == approx((np.sign(differences).mean() + 1) / 2)
    assert area_under_curve(predicted, np.ones(300, dtype=bool)) is None


def test_ece_of_a_constant_prediction_is_its_bias():
    assert calibration_error(np.ones(4), np.array([True, True, True, False])) == 0.25


def test_sts_undoes_a_known_distortion():
    honest = drawn_trace(np.random.default_rng(1).beta(3, 1, (150_000, 3)), responses=100)
    distorted = replace(honest, confidence=scale(honest.confidence, [0.5, 2, 1]).astype("f4"))
    temperatures = fit_temperatures(distorted, distorted.visited_rows())
    assert temperatures == approx([2, 0.5, 1], rel=0.05)
    twice = with_temperatures(with_temperatures(distorted, [4, 1, 1]), [0.5, 0.5, 1])
    assert twice.temperatures == approx([2, 0.5, 1])
    assert twice.confidence == approx(honest.confidence, abs=1e-3)


def test_calibrate_writes_a_trace_and_overwrites_none(cli):
    write_trace(random_trace(), Path("t.parquet"))
    assert cli("trace", "calibrate", "t.parquet", "--out", "c.parquet").status == 0
    calibrated = read_trace(Path("c.parquet"))
    assert calibrated.confidence == approx(
        scale(random_trace().confidence, calibrated.temperatures)
    )
    assert "its own rows" in calibrated.provenance.caveats[0]
    assert cli("trace", "calibrate", "t.parquet", "--out", "t.parquet").status == 2


@pytest.mark.parametrize("name", ["t.parquet", "t.csv"])
@pytest.mark.parametrize("dense", [True, False])
def test_round_trip(name, dense):
    trace = random_trace(responses=4, domains=["b", "a", "b", "NA"], dense=dense)
    trace = replace(trace, provenance=Provenance(kind="synthetic"), temperatures=(1.0, 2, 3, 4))
    write_trace(trace, Path(name))
    back = read_trace(Path(name))
    for field in ("accepted", "confidence", "bounds", "domains", "gamma", "dense"):
        assert np.array_equal(getattr(back, field), getattr(trace, field))
    if name == "t.parquet":
        assert (back.provenance, back.temperatures) == (trace.provenance, trace.temperatures)


HEADER, *ROWS = CSV.splitlines()


@pytest.mark.parametrize(
    ("text", "encoding"),
    [
        (CSV.replace("\n", "\r\n"), "utf-8-sig"),
        (CSV.replace(",", "\t"), "utf-16"),
        (CSV.replace(",", ";").replace(".", ","), "utf-8"),
        (CSV.replace(",", ", ").upper().replace("CONF_", "Conf "), "utf-8"),
        ("My trace\n\n" + CSV.replace("a,3", ",,,,\n\na,3"), "utf-8"),
        ("\n".join([HEADER, *ROWS[::-1]]), "utf-8"),
    ],
)
def test_csv_as_people_save_it(text, encoding):
    trace, plain = read(text, encoding), read(CSV)
    assert np.array_equal(trace.accepted, plain.accepted)
    assert np.array_equal(trace.confidence, plain.confidence)


def test_parquet_from_pandas_with_binary_ids_and_an_extra_column():
    Path("t.csv").write_text(CSV)
    pd.read_csv("t.csv").assign(note="x", request=b"\xff\x01").to_parquet("t.parquet")
    trace = read_trace(Path("t.parquet"))
    assert trace.accepted.tolist() == [1, 2, 0, 2, 1, 0]
    assert "note" in trace.warnings[0]


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ("a,2,0,0.25", "a,2,0,1.25", r"line 4: `conf_1` is '1.25'.*probability"),
        ("a,2,0,0.25", "a,2,0,", r"line 4: `conf_1` is empty"),
        ("a,2,0,0.25", "a,2,0,nan", r"line 4: `conf_1`"),
        ("a,2,0", "a,2,3", r"line 4: `accepted` is '3'.*0 to 2"),
        ("a,2,0", "a,2,-1", r"line 4: `accepted`"),
        ("a,2,0", "a,2,0.5", r"line 4: `accepted`"),
        ("a,2,0", ",2,0", r"line 4: `request` is empty"),
        ("a,5,", "a,7,", r"line 7: request 'a' goes from position 4 to 7"),
        ("a,5,", "a,4,", r"line 7: request 'a' goes from position 4 to 4"),
        ("a,2,0,0.25,0.5", "a,2,0", r"line 4: has 3 cells"),
        ("conf_2", "conf_3", r"line 1: has no `conf_2`"),
        ("conf_2", "conf_1", r"two columns named `conf_1`"),
        ("accepted", "acc", r"line 1: has no `accepted`"),
        ("position", "step", r"`position`.*`round`"),
        ("\n".join(ROWS), "", r"has no rows"),
        ("\n".join(ROWS[2:]), "", r"cut short"),
        (CSV, "", r"no header"),
        (CSV, "version https://git-lfs.github.com/spec/v1", r"git lfs pull"),
    ],
)
def test_malformed_csv(old, new, message):
    with pytest.raises(InputError, match=f"t.csv.*{message}"):
        read(CSV.replace(old, new))


def test_a_request_has_one_domain():
    def with_domains(*domains):
        rows = (f"{row},{domain}" for row, domain in zip(ROWS, domains * 3, strict=True))
        return read("\n".join([f"{HEADER},domain", *rows]))

    assert with_domains("caf\u00e9", "cafe\u0301").domains == ("caf\u00e9",)
    with pytest.raises(InputError, match="line 3: `domain` changes from 'math' to 'Math'"):
        with_domains("math", "Math")


def test_truncated_or_newer_parquet():
    path = Path("t.parquet")
    write_trace(random_trace(), path)
    table = pq.read_table(path)
    path.write_bytes(path.read_bytes()[:-20])
    with pytest.raises(InputError, match="not a whole Parquet file"):
        read_trace(path)
    pq.write_table(table.replace_schema_metadata({"dspark_sim": '{"version": 3, "x": 1}'}), path)
    with pytest.raises(InputError, match="version 3 is newer"):
        read_trace(path)
