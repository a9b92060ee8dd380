"""The bundled data, and the wheel that ships it."""

import json
import os
import subprocess
import sys
import zipfile
from pathlib import Path

import pandas as pd
import pytest
import yaml

import dspark_sim
from dspark_sim.files.bundled import bundled
from dspark_sim.profiles.files import read_profile
from tests.builders import ROOT, simulate

PUBLISHED = ROOT / "tests/fixtures/published"
LONG_OUTPUTS = {"concurrency": 8, "requests": 200, "input_tokens": 1, "output_tokens": 20_000}

WITHOUT_TORCH_OR_NETWORK = """
import sys
sys.modules["torch"] = sys.modules["transformers"] = None
def refuse_network(event, arguments):
    assert event not in ("socket.connect", "socket.getaddrinfo"), event
sys.addaudithook(refuse_network)
from dspark_sim.cli import main
assert "unpacked" in main.__file__
main.main()
"""


def test_smollm2_pair(cli):
    stats = json.loads(cli("trace", "inspect", "smollm2-pair", "--json").out)
    assert stats["rows"] >= 60_000 and stats["gamma"] == 7
    assert stats["auc"][0] >= 0.73 and max(stats["ece"]) <= 0.03
    assert stats["provenance"]["kind"] == "measured"
    path = bundled("trace")["smollm2-pair"]
    assert path.stat().st_size < 5_000_000
    text = pd.read_parquet(path).select_dtypes(exclude="number")
    assert set(text.to_numpy().ravel()) == {"math", "code", "chat"}


def test_the_lookups_trace_is_calibrated_and_pays_most_on_edits(cli):
    stats = json.loads(cli("trace", "inspect", "smollm2-ngram", "--json").out)
    assert stats["provenance"]["kind"] == "measured"
    assert min(stats["auc"]) >= 0.85 and max(stats["ece"]) <= 0.02
    first = {name: own["survival"][0] for name, own in stats["domains"].items()}
    assert first["edit"] > first["code"] > first["chat"]


def test_the_trained_drafters_traces(cli):
    names = [f"smollm2-{kind}" for kind in ("dspark", "dflash", "mtp")]
    dspark, dflash, mtp = (json.loads(cli("trace", "inspect", n, "--json").out) for n in names)
    for stats in (dspark, dflash, mtp):
        assert stats["rows"] == dspark["rows"] >= 20_000 and len(stats["temperatures"]) == 7
        assert stats["provenance"]["kind"] == "measured"
        assert stats["provenance"]["details"]["training"][0]["updates"] == 1500
    assert dflash["conditional"][1] < dflash["conditional"][0] < dspark["conditional"][1]


@pytest.mark.parametrize("drafter", ["DSpark", "DFlash", "Eagle3"])
def test_qwen3_traces_have_the_survival_of_figure_2(cli, drafter):
    stats = json.loads(cli("trace", "inspect", f"qwen3-4b-{drafter.lower()}", "--json").out)
    assert stats["provenance"]["kind"] == "synthetic"
    figure = pd.read_csv(PUBLISHED / "paper-figure-2.csv")
    for domain, rates in figure[figure.drafter == drafter].groupby("domain"):
        survival = rates.conditional_acceptance.cumprod().tolist()
        assert stats["domains"][domain]["survival"] == pytest.approx(survival, abs=0.001)


@pytest.mark.parametrize(
    ("name", "kind", "lengths"),
    [
        ("v4-pro-mtp", "mtp", [1.79, 2.27, 2.49]),
        ("v4-pro-dspark", "fixed", [1.84, 2.51, 3.01, 3.36, 3.61]),
    ],
)
def test_v4_pro_traces_replay_the_published_length_at_each_k(name, kind, lengths):
    policy = {"type": kind, "k": list(range(1, len(lengths) + 1)), "trace": name}
    results = simulate(policies=[policy], workload=LONG_OUTPUTS)
    assert results.summary.accept_len.tolist() == pytest.approx(lengths, abs=0.01)
    assert f"The trace '{name}' is synthetic, not measured." in results.warnings


@pytest.mark.parametrize("name", ["qwen3.5-35b-b300", "v4-flash-b300"])
def test_profiles_equal_the_published_tables(name):
    profile = read_profile(bundled("profile")[name])
    published = json.loads((PUBLISHED / "step-costs.json").read_text())
    assert [profile.verify.tokens, profile.verify.ms] == published[f"{name} verify"]
    assert [profile.draft.block.requests, profile.draft.block.ms] == published[f"{name} draft"]


def test_the_derived_profile_adds_only_an_autoregressive_cost():
    base, derived = (
        read_profile(bundled("profile")[f"qwen3.5-35b-b300{s}"]) for s in ("", "-eagle3")
    )
    assert (derived.verify, derived.draft.block) == (base.verify, base.draft.block)
    assert derived.draft.autoregressive.ms == pytest.approx([ms / 5 for ms in base.draft.block.ms])
    assert "not measured" in derived.provenance.caveats[0]


def test_each_drafter_family_pays_its_own_cost():
    """A lone request's step is 8 tokens, and one block pass or seven autoregressive ones."""
    lone = ["workload.concurrency=1", "workload.output_tokens=5000", "repeats=1"]
    results = dspark_sim.run("drafter-families", overrides=lone, workers=1)
    rows = results.summary.set_index("policy").loc[["eagle3-7", "dflash-7", "dspark-7"]]
    assert (1000 * rows.accept_len / (2 * rows.output_tok_s_per_gpu)).tolist() == pytest.approx(
        [3.566 + 7 * 0.128, 3.566 + 0.64, 3.566 + 0.64], rel=0.01
    )
    assert not [text for text in results.warnings if "not charged" in text]


def test_the_threshold_sweep_follows_figure_5():
    paper = yaml.safe_load((ROOT / "benchmarks/paper.yaml").read_bytes())["figure_5"]["chat"]
    overrides = ["workload.concurrency=64", "repeats=1"]
    ours = dspark_sim.run("threshold-sweep", overrides=overrides, workers=1).summary
    assert ours.accept_len.tolist() == pytest.approx(paper["accepted"], rel=0.12)
    assert ours.verify_len.tolist() == pytest.approx(paper["verified"], rel=0.12)


def test_quickstart_from_a_wheel():
    build = [sys.executable, "-m", "build", "--no-isolation", "--outdir", ".", ROOT]
    subprocess.run(build, check=True, capture_output=True)
    zipfile.ZipFile(next(Path().glob("*.whl"))).extractall("unpacked")
    environment = os.environ | {"PYTHONPATH": "unpacked"}

    def run(command):
        arguments = [sys.executable, "-c", WITHOUT_TORCH_OR_NETWORK, *command.split()]
        return subprocess.run(arguments, env=environment, capture_output=True, text=True)

    first = run("run quickstart --set repeats=1")
    assert first.returncode == 0, first.stderr
    for text in (first.stdout, Path("results/quickstart/report.html").read_text()):
        assert "different models" in text and "not charged" in text and "favours" in text
    summary = pd.read_csv("results/quickstart/summary.csv")
    names = ["plain", "mtp-1", "fixed-3", "fixed-5", "fixed-7", "dspark"]
    assert summary.policy.unique().tolist() == names
    assert (summary.concurrency.min(), summary.concurrency.max()) == (1, 256)
    assert summary.user_tok_s[0] == pytest.approx(1000 / 2.485)  # the profile's one-token step

    second = run("run quickstart --set workload.concurrency=1 --no-report")
    assert second.returncode == 0 and "Compiling" not in second.stderr
    assert run("init").returncode == 0
    recipes = run("run threshold-sweep --set workload.concurrency=1 --no-report")
    assert recipes.returncode == 0 and "qwen3-4b-dspark" in run("list").stdout
    recording = run("trace record --target a --drafter b --prompts c --out t.parquet")
    assert recording.returncode == 2 and "[torch]" in recording.stderr


def test_v4_flash_dspark_has_the_published_acceptance(cli):
    stats = json.loads(cli("trace", "inspect", "v4-flash-dspark", "--json").out)
    assert (stats["rows"], stats["responses"], stats["gamma"]) == (6940, 60, 5)
    assert stats["accept_len"] == pytest.approx(3.39, abs=0.005)
    assert stats["provenance"]["kind"] == "published" and stats["temperatures"] is None


def test_mtps_estimated_pass_is_one_layer_on_two_tokens():
    """56 requests of 2 tokens are as many tokens as 16 requests of 7 drafts."""
    draft = read_profile(bundled("profile")["v4-flash-b300-fitted"]).draft
    curves = draft.block, draft.autoregressive
    block, mtp = (dict(zip(c.requests, c.ms, strict=True)) for c in curves)
    assert mtp[56] == pytest.approx(block[16] / 5, abs=0.001)
