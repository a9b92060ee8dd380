"""The manual against the code."""

import re
from pathlib import Path

import pytest

import dspark_sim
from dspark_sim.experiment.inputs import open_experiment
from dspark_sim.profiles.files import read_profile
from dspark_sim.profiles.profile import Profile
from dspark_sim.studies.planning.planner import list_cases
from tests.builders import ROOT, simulate


def page(name):
    path = {"profiles": "profiles/README", "synthetic": "traces/synthetic"}.get(name)
    return (ROOT / "docs" / f"{path or 'reference/' + name}.md").read_text(encoding="utf-8")


def snippet(name, language):
    return re.search(f"```{language}\n(.*?)```", page(name), re.DOTALL)[1]


@pytest.mark.parametrize(
    ("name", "model"), [("experiments", dspark_sim.Experiment), ("profiles", Profile)]
)
def test_every_key_is_documented(name, model):
    schema = model.model_json_schema()
    keys = {
        key for part in (schema, *schema["$defs"].values()) for key in part.get("properties", ())
    }
    text = page(name) + (page("traffic") + page("planning") if name == "experiments" else "")
    assert not {key for key in keys if not re.search(f"`{key}`|\\b{key}: ", text)}


def test_every_column_is_documented():
    results = simulate(slo={"ttft_ms": 100})
    columns = {name.removesuffix("_ci95") for name in (*results.summary, *results.gains)}
    assert not {name for name in columns if f"`{name}`" not in page("results")}


def test_the_examples_run():
    Path("profile.yaml").write_text(snippet("profiles", "yaml"))
    assert read_profile(Path("profile.yaml")).gpus == 2
    Path("example.yaml").write_text(snippet("experiments", "yaml"))
    results = dspark_sim.run("example.yaml", overrides=["repeats=1"], workers=1)
    assert results.summary.completed.min() >= 2000
    exec(snippet("experiments", "python"), {})


def test_the_planning_examples_are_valid_and_their_columns_documented():
    rows = ["2023-11-16 18:00:00,8,8", "2023-11-16 18:25:00,8,8", "2023-11-16 18:26:00,8,8"]
    header = "TIMESTAMP,ContextTokens,GeneratedTokens"
    Path("AzureLLMInferenceTrace_conv.csv").write_text("\n".join([header, *rows]))
    Path("example.yaml").write_text(snippet("planning", "yaml"))
    found = dspark_sim.plan("example.yaml", overrides=["policies=[{type: none}]"], workers=1)
    columns = {name.removesuffix("_ci95") for name in found.table}
    assert found.feasible and not {name for name in columns if f"`{name}`" not in page("planning")}
    assert len(list_cases(open_experiment("capacity"))) == 3
