"""What release 0.1.0 wrote still opens whole, and what was written against it still runs.

A later release may add keys, columns, files and flags, and may reword its sentences.
"""

import json
import os
import runpy
import shutil
from pathlib import Path

import numpy as np
import pandas as pd
import pyarrow.parquet as pq
import pytest
import yaml

import dspark_sim
from dspark_sim.profiles.files import read_profile
from dspark_sim.studies.baseline import read_baseline
from dspark_sim.traces.files import read_trace
from tests.compatibility import interface

RELEASE = Path(__file__).with_name("release-0.1.0")
NAMES = json.loads((RELEASE / "interface.json").read_bytes())
TABLES = ("summary.csv", "gains.csv", "classes.csv", "requests.parquet")
# These have a step in which no request can use drafts, whose drafting the release charged.
CORRECTED = ["synthetic"]


@pytest.fixture(autouse=True)
def released_files(in_empty_folder):
    shutil.copytree(RELEASE, Path(), dirs_exist_ok=True)


def load(name):
    return (json.loads if name.endswith(".json") else yaml.safe_load)(Path(name).read_bytes())


def assert_holds(found, stored, place="", rel=0):
    """Every stored value is found in the same place. A mapping may have gained keys."""
    if isinstance(found, list) and not isinstance(stored, list):
        (found,) = found  # a setting that can be swept is kept as a list
    if isinstance(stored, dict):
        for key, value in stored.items():
            assert key in found, f"{place}.{key} is lost"
            assert_holds(found[key], value, f"{place}.{key}", rel)
    elif isinstance(stored, list):
        for index, pair in enumerate(zip(found, stored, strict=True)):
            assert_holds(*pair, f"{place}[{index}]", rel)
    elif isinstance(stored, float):
        assert found == pytest.approx(stored, rel=rel, abs=0), place
    else:
        assert found == stored, place


@pytest.mark.parametrize("name", ["starter.yaml", "experiment.yaml"])
def test_an_experiment_opens_whole(name):
    opened = dspark_sim.Experiment(**load(name))
    assert_holds(opened.model_dump(mode="json"), load(name))


@pytest.mark.parametrize("name", ["profile.yaml", "profile-every-key.yaml"])
def test_a_profile_opens_whole(name):
    assert_holds(read_profile(Path(name)).model_dump(mode="json"), load(name))


@pytest.mark.parametrize("version", [1, 2])
def test_a_trace_opens_whole(version):
    path = Path(f"trace-v{version}.parquet")
    trace, rows = read_trace(path), pd.read_parquet(path)
    stated = json.loads(pq.read_schema(path).metadata[b"dspark_sim"])
    assert stated["version"] == version and trace.dense == ("position" in rows)
    assert (trace.gamma, list(trace.temperatures)) == (stated["gamma"], stated["temperatures"])
    assert_holds(trace.provenance.model_dump(mode="json"), stated["provenance"])

    assert np.diff(trace.bounds).tolist() == rows.groupby("request").size().tolist()
    assert list(trace.domains) == rows.groupby("request").domain.first().tolist()
    assert np.array_equal(trace.confidence, rows.filter(like="conf_"))
    if version == 2:
        assert trace.censored.tolist() == rows.accepted.isna().tolist()
        rows["accepted"] = rows.accepted.fillna(rows.accepted_at_least)
    assert trace.accepted.tolist() == rows.accepted.tolist()


def test_a_recipe_gives_the_same_trace(cli):
    found = json.loads(cli("trace", "inspect", "recipe.yaml", "--json").out)
    stored = load("recipe-inspected.json")
    caveats = found["provenance"]["caveats"]
    assert load("recipe.yaml")["provenance"]["caveats"][0] in caveats
    del stored["provenance"]["caveats"]  # the others are the product's own sentences
    assert_holds(found, stored, rel=1e-5)


def test_a_baseline_opens_whole():
    opened = read_baseline(Path("baseline.json"))
    assert_holds(opened.model_dump(mode="json"), load("baseline.json"))


def test_the_experiment_passes_the_check_against_its_baseline(cli):
    options = ("--baseline", "baseline.json", "--tolerance", 0, "--workers", 1)
    result = cli("check", "experiment.yaml", *options)
    assert result.status == 0, result.out + result.err


def test_the_results_folder_is_accepted_and_gets_the_same_results(cli):
    options = ("--out", "results", "--records", "--no-report", "--workers", 1)
    for name in TABLES:
        os.utime(Path("results", name), (0, 0))
    result = cli("run", "experiment.yaml", *options)
    assert result.status == 0, result.err

    for name in TABLES:
        assert Path("results", name).stat().st_mtime > 0, f"{name} was not written again"
        read = pd.read_csv if name.endswith(".csv") else pd.read_parquet
        stored, found = read(RELEASE / "results" / name), read(Path("results", name))
        is_same = ~stored.policy.isin(CORRECTED)
        assert found.policy.tolist() == stored.policy.tolist()
        found = found[stored.columns]
        pd.testing.assert_frame_equal(found[is_same], stored[is_same], rtol=1e-9, obj=name)
        if name == "summary.csv":
            assert found.output_tok_s.tolist() == pytest.approx(stored.output_tok_s, rel=0.005)
    stored, found = load(f"{RELEASE}/results/manifest.json"), load("results/manifest.json")
    assert set(stored["files"]) <= set(found["files"]) & {p.name for p in Path("results").iterdir()}
    assert_holds(found["settings"], load("experiment.yaml"))
    digests = [{own["name"]: own["sha256"] for own in each["inputs"]} for each in (found, stored)]
    assert_holds(*digests)


@pytest.mark.filterwarnings("ignore::UserWarning")
def test_the_program_runs(capsys):
    runpy.run_path("program.py")
    assert capsys.readouterr().out.endswith("Done.\n")


def assert_none_is_lost(found, released):
    assert not released.keys() - found.keys()
    assert not [(key, n) for key, names in released.items() for n in names if n not in found[key]]


def test_every_command_and_flag_remains():
    assert_none_is_lost(interface.flags(), NAMES["flags"])


def test_every_setting_remains(cli):
    assert not set(NAMES["settings"]) - set(interface.settings(cli))


@pytest.mark.parametrize("command", NAMES["written"])
def test_every_result_file_and_column_remains(cli, command):
    assert_none_is_lost(interface.written(cli, command), NAMES["written"][command])
