"""A tiny experiment, and every command that writes, for the tests of faults."""

import os
import subprocess
import sys
from pathlib import Path

import yaml
from matplotlib.figure import Figure

import dspark_sim
from dspark_sim.studies.validation import cases
from dspark_sim.studies.validation.case import Case, Point
from tests.builders import ROOT, SLOPED, experiment, random_trace

ENVIRONMENT = os.environ | {"PYTHONPATH": str(ROOT), "OMP_NUM_THREADS": "1"}
STORE = Path("out/points.jsonl")
RENAMED = " --set policies.0.name=other"  # changes the tables, and needs no new simulation
# Each writes under out/. The second argument makes a rerun write something else.
REPLACING = {
    "run e.yaml --out out --no-report --workers 1": RENAMED,
    "plan e.yaml --out out --no-report --workers 1": RENAMED,
    "tune e.yaml --out out --workers 1": RENAMED,
    "check e.yaml --baseline out/b.json --update --workers 1": RENAMED,
    "check e.yaml --baseline b.json --update --workers 1 --junit out/j.xml": RENAMED,
    "check e.yaml --baseline b.json --update --workers 1 --markdown out/m.md": RENAMED,
    "validate --case paper --workers 1 --out out": " --case v4-flash",
    "trace inspect trace.parquet --out out/t.svg": "",
    "profile show profile.yaml --out out/p.svg": "",
}
CREATING = [
    "init out/e.yaml",
    "trace import trace.parquet --out out/t.csv",
    "trace synth recipe.yaml --out out/t.parquet",
    "trace calibrate trace.parquet --out out/t.parquet --sts-out out/sts.json",
    "profile import costs.csv --gpus 1 --out out/p.yaml",
    "profile export profile.yaml --out out/table.json",
]


def write_inputs():
    settings = experiment(
        SLOPED,
        random_trace(rows=200, gamma=2),
        workload={"concurrency": 2, "requests": 8, "input_tokens": 4, "output_tokens": 8},
        policies=[{"type": "mtp"}],
        repeats=2,
        slo={"user_tok_s": 150},
        plan={"sensitivity": 0},
    )
    Path("e.yaml").write_text(yaml.safe_dump(settings))
    Path("costs.csv").write_text("tokens,ms\n1,5\n4096,400\n")
    Path("recipe.yaml").write_text("version: 1\ndomains: {all: {survival: [0.8]}}\n")


def shrink_figures(monkeypatch):
    """Validation cases of one point, and empty figures."""
    for name in ("paper", "v4-flash"):
        case = Case(name, "", "", "", [Point("a", 1, "user_tok_s", 1, 1)], [], [])
        monkeypatch.setitem(cases.CASES, name, lambda case=case: case)
    for name in ("reliability_figure", "profile_figure"):
        monkeypatch.setattr(f"dspark_sim.report.input_figures.{name}", lambda *_: Figure((1, 1)))
    monkeypatch.setattr("dspark_sim.report.validation.case_figure", lambda _: Figure((1, 1)))


def run(**options):
    return dspark_sim.run("e.yaml", **{"out": "out", "report": False, "workers": 1} | options)


def contents(folder="out"):
    """Hidden files too."""
    return {path.name: path.read_bytes() for path in Path(folder).glob("*")}


def results_in(folder):
    return {k: v for k, v in contents(folder).items() if k[0] != "." and k != STORE.name}


def python(code, *arguments, **options):
    command = [sys.executable, "-c", code, *arguments]
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "text": True}
    return subprocess.run(command, env=ENVIRONMENT, timeout=500, **pipes | options)


def command(line, prelude="", **options):
    return python(
        f"from dspark_sim.cli.main import main\n{prelude}\nmain()", *line.split(), **options
    )
