"""docs/reference/python-policies.md, followed from an empty folder."""

import re
import sys
from dataclasses import fields
from pathlib import Path

import matplotlib
import pandas as pd

import dspark_sim
from tests.builders import ROOT

PAGE = (ROOT / "docs/reference/python-policies.md").read_text(encoding="utf-8")


def test_the_tutorial_ends_in_a_frontier(cli, monkeypatch):
    policy, settings, commands, notebook = re.findall(r"```\w+\n(.*?)```", PAGE, re.DOTALL)
    assert len(policy.splitlines()) <= 20
    Path("bar.py").write_text(policy)
    Path("bar.yaml").write_text(settings)
    for command in commands.splitlines():
        assert cli(*command.split()[1:]).status == 0
    assert Path("bar-results/frontier.png").exists()
    ours = pd.read_csv("bar-results/summary.csv").query("policy == 'RisingBar'")
    assert len(ours) == 6 and ours.verify_len.iloc[0] > ours.verify_len.iloc[-1]

    matplotlib.use("agg")
    monkeypatch.syspath_prepend(Path.cwd())
    monkeypatch.delitem(sys.modules, "bar", raising=False)
    exec(notebook, {})
    assert Path("bar.pdf").stat().st_size > 1000


def test_every_field_that_a_policy_sees_is_documented():
    names = [field.name for kind in (dspark_sim.Step, dspark_sim.Outcome) for field in fields(kind)]
    assert not [name for name in names if f"`{name}`" not in PAGE]
