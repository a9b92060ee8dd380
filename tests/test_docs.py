"""The manual against the code."""

import re
from pathlib import Path

import pytest

import dspark_sim
from dspark_sim.profiles.files import read_profile
from dspark_sim.profiles.profile import Profile
from tests.builders import ROOT, simulate


def page(name):
    return (ROOT / "docs" / f"{name}.md").read_text(encoding="utf-8")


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
