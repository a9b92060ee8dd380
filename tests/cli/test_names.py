"""Users' text stays text in the terminal, CSV, JSON, JUnit XML, Markdown and pasted settings."""

import csv
import json
import re
import shutil
import subprocess
from dataclasses import replace
from pathlib import Path
from xml.etree import ElementTree

import pandas as pd
import pytest
import yaml
from markdown_it import MarkdownIt
from matplotlib.figure import Figure

from dspark_sim.files.escapes import shell_word
from dspark_sim.files.table import csv_bytes
from dspark_sim.profiles.files import read_profile
from dspark_sim.provenance import Provenance
from dspark_sim.report import input_figures
from dspark_sim.traces.files import read_trace, write_trace
from tests.builders import FLAT, SLOPED, experiment, random_trace

NAMES = ["<script>", "=cmd()", "$x_1$", "a|b", "[red]", '@a, "b"', "`*a*` :smile: {0} %s é"]
LABEL = "=cmd() <script> $x_1$ a|b [red]"
# Not for names of policies and classes, which must be printable. A file may be called this.
WILD = f"{LABEL}\x1b[2J\x9b\x85\u2028\u202e\r=1\nforged"
SHOWN = LABEL + r"\x1b[2J\x9b\x85\u2028\u202e\r=1\nforged"
NOT_UTF_8 = "\udcff"


def assert_harmless(text):
    assert not re.search("[\x00-\x09\x0b-\x1f\x7f-\x9f\u2028\u202e]|^forged", text, re.MULTILINE)


@pytest.fixture
def command(cli):
    """Returns all that was printed, having checked it."""

    def run(*arguments, status=0):
        result = cli(*arguments)
        assert result.status == status, result.err
        assert_harmless(result.out + result.err)
        return result.out + result.err

    return run


def write_experiment(profile=SLOPED, name=f"{WILD}.yaml", **changes):
    """Every place that takes text holds the worst that it accepts."""
    provenance = {"kind": "synthetic", "source": WILD, "model": WILD, "caveats": [WILD]}
    trace = replace(
        random_trace(gamma=2, responses=2, domains=[WILD, LABEL]),
        provenance=Provenance(**provenance),
    )
    workload = {"concurrency": 2, "requests": 8, "input_tokens": 4, "output_tokens": 8}
    settings = experiment(
        profile | {"provenance": provenance},
        trace,
        title=LABEL,
        notes=[WILD],
        workload=workload | {"classes": [{"name": LABEL, "domains": {WILD: 1}}]},
        policies=[{"name": LABEL, "type": "fixed"}],
        slo={"user_tok_s": 10},
        plan={"sensitivity": 0, "max_replicas": 1},
    )
    shutil.copy("profile.yaml", f"{WILD}.p.yaml")
    shutil.copy("trace.parquet", f"{WILD}.parquet")
    files = {"profile": [f"{WILD}.p.yaml", "profile.yaml"], "trace": f"{WILD}.parquet"}
    Path(name).write_text(yaml.safe_dump(settings | files | changes))
    return name


def rows_of(path):
    """No cell may be a formula, and no row may be split."""
    with Path(path).open(newline="") as file:
        header, *rows = csv.reader(file)
    for row in (header, *rows):
        assert len(row) == len(header)
        assert not [cell for cell in row if re.match(r"[=+@\t\r]|-\D", cell)]
    return [dict(zip(header, row, strict=True)) for row in rows]


@pytest.mark.parametrize(("name", "table"), [("run", "summary.csv"), ("plan", "plan.csv")])
def test_run_and_plan(command, name, table):
    policies = [{"name": own, "type": "fixed"} for own in (NAMES if name == "run" else [LABEL])]
    file = write_experiment(policies=policies, slo={"ttft_ms": 8})
    printed = command(name, file, "--no-report", "--workers", 1)
    (folder,) = Path("results").iterdir()
    assert SHOWN in printed and all(policy["name"] in printed for policy in policies)
    rows = {path.name: rows_of(path) for path in folder.glob("*.csv")}
    named = {row["policy"].removeprefix("'") for row in rows[table]}
    assert named == {policy["name"] for policy in policies}
    assert {row["profile"] for row in rows[table]} == {f"'{WILD}.p.yaml", "profile.yaml"}
    assert {row["class"] for row in rows["classes.csv"]} == {f"'{LABEL}"}
    settings = json.loads((folder / "manifest.json").read_text())["settings"]
    assert (settings["notes"], settings["trace"]) == ([WILD], f"{WILD}.parquet")
    assert "simulated 0" in command(name, file, "--no-report", "--workers", 1)


def test_swept_parameters_and_a_policys_own_errors(command):
    Path("mine.py").write_text(
        "def fussy(step, **params):\n"
        "    if any('forged' in value for value in params.values()):\n"
        "        raise ValueError(*params.values())\n"
        "    return step.offered\n"
    )
    policy = {"type": "python", "policy": "mine.py:fussy", "params": {WILD: [LABEL, WILD]}}
    file = write_experiment(policies=[policy])
    assert SHOWN in command("run", file, "--no-report", "--out", "o", "--workers", 1, status=2)
    assert {row[f"params.{WILD}"] for row in rows_of("o/summary.csv")} == {f"'{LABEL}", f"'{WILD}"}


def test_records_keep_names_exactly(command):
    command("run", write_experiment(), "--no-report", "--records", "--timeline", "--out", "o")
    records = pd.read_parquet("o/requests.parquet")
    assert {*records["class"], *records.policy} == {LABEL} and f"{WILD}.p.yaml" in {
        *records.profile
    }
    assert rows_of("o/timeline.csv")


def test_check_reads_its_names_back_and_reports_them_as_text(command):
    line = ["check", write_experiment(FLAT), "--baseline", f"{WILD}.json", "--workers", 1]
    command(*line, "--update")
    assert "Against the baseline: 10 same." in command(*line)
    write_experiment(FLAT | {"verify": {"tokens": [1, 9999], "ms": [20, 20]}})
    assert SHOWN in command(*line, "--junit", "j.xml", "--markdown", "m.md", status=1)

    cases = list(ElementTree.parse("j.xml").iter("testcase"))
    assert {case.get("classname") for case in cases} == {f"{SHOWN}.{LABEL}"}
    assert_harmless(markdown := Path("m.md").read_text())
    tokens = MarkdownIt("commonmark").enable("table").parse(markdown)
    inline = [child for token in tokens for child in token.children or ()]
    assert {child.type for child in inline} == {"text", "code_inline"}
    assert {SHOWN, LABEL} <= {child.content for child in inline}  # the heading, and a whole cell


def shell_words(text):
    script = f"printf '%s\\0' {text}"
    return subprocess.run(["bash", "-c", script], capture_output=True, check=True).stdout


def test_pasted_settings_hold_only_settings_and_comments(command):
    command("tune", write_experiment(), "--out", WILD + NOT_UTF_8, "--workers", 1)
    folder = Path(WILD + NOT_UTF_8)
    assert_harmless(text := (folder / "settings.txt").read_text())
    assert all(
        re.match(r"#|  --|vllm serve |(SGLANG\S* )?python -m |$", line)
        for line in text.splitlines()
    )
    flag = re.search("--speculative-dspark-sps-table-path (.*?)( \\\\)?$", text, re.MULTILINE)
    assert shell_words(flag[1]) == bytes(folder / "panel-1-sglang-table.json") + b"\0"
    assert rows_of(folder / "tune.csv") and rows_of(folder / "lengths.csv")


def test_shell_words_come_back():
    words = [*NAMES, WILD, "it's \\ $(x)\n1", NOT_UTF_8]
    expected = b"".join(bytes(Path(word)) + b"\0" for word in words)
    assert shell_words(" ".join(map(shell_word, words))) == expected


@pytest.mark.parametrize("suffix", [".csv", ".parquet"])
def test_domains_come_back_from_a_trace(suffix):
    domains = (*NAMES, WILD.replace("\r", ""), "'=a", "''+a", "'a", "-1", "NA", "007", "#a", "a;b")
    write_trace(random_trace(responses=len(domains), domains=domains), Path(f"t{suffix}"))
    assert read_trace(Path(f"t{suffix}")).domains == domains
    assert suffix != ".csv" or rows_of("t.csv")


@pytest.mark.parametrize("domain", [" a", WILD])
def test_a_domain_that_csv_would_change_is_refused(command, domain):
    write_trace(random_trace(responses=1, domains=[domain]), Path("t.parquet"))
    assert "Write .parquet" in command(
        "trace", "calibrate", "t.parquet", "--out", "t.csv", status=2
    )


def test_a_carriage_return_starts_no_row():
    Path("a.csv").write_bytes(csv_bytes(pd.DataFrame({"name": ["a\r=cmd()"], "value": [-0.5]})))
    assert rows_of("a.csv") == [{"name": "a\r=cmd()", "value": "-0.5"}]


def test_the_commands_for_traces_and_profiles(command, cli):
    write_experiment()
    trace, profile = f"{WILD}.parquet", f"{WILD}.p.yaml"
    Path(f"{WILD}.csv").write_text("tokens,ms\n1,5\n4096,400\n")
    Path(f"{WILD}.log.csv").write_text("arrived_at,num_prefill_tokens,num_decode_tokens\n0,1,1\n")
    described = ["--model", WILD, "--hardware", WILD]
    for line in (
        ["trace", "calibrate", trace, "--sts-out", f"{WILD}.sts"],
        ["trace", "import", trace, "--out", f"{WILD}.2.parquet"],
        ["profile", "import", f"{WILD}.csv", "--out", f"{WILD}.2.yaml", *described],
        ["profile", "export", profile, "--out", f"{WILD}.table"],
        ["init", f"{WILD}.3.yaml"],
    ):
        assert SHOWN in command(*line)
    command("arrivals", f"{WILD}.log.csv")
    assert read_profile(Path(f"{WILD}.2.yaml")).provenance.model == WILD
    assert set(read_trace(Path(f"{WILD}.2.parquet")).domains) == {WILD, LABEL}
    assert_harmless(printed := cli("trace", "inspect", trace, "--json").out)
    assert set(json.loads(printed)["domains"]) == {WILD, LABEL}


@pytest.mark.parametrize(
    "line",
    [
        ["run", WILD],
        ["run", "quickstart", "--set", f"{WILD}=1"],
        ["trace", "inspect", WILD],
        ["validate", "--case", WILD],
        ["run", "quickstart", f"{LABEL}\x1b[2J\nforged"],
        [WILD],
    ],
)
def test_refusals(command, line):
    assert "<script>" in command(*line, status=2)


@pytest.mark.parametrize("field", ["title", "policies.0.name", "workload.classes.0.name"])
def test_names_that_are_not_printable_are_refused(command, field):
    assignment = f"{field}={json.dumps(WILD)}"
    assert "printable" in command("run", write_experiment(), "--set", assignment, status=2)


def test_files_whose_names_are_not_utf_8(command, monkeypatch):
    titles = []
    for name in ("reliability_figure", "profile_figure"):
        monkeypatch.setattr(input_figures, name, lambda _, title: titles.append(title) or Figure())
    file = write_experiment(name=f"{NOT_UTF_8}.yaml")
    assert r"results/\udcff/" in command("run", file, "--no-report", "--workers", 1)
    Path(f"{NOT_UTF_8}.csv").write_text("tokens,ms\n1,5\n4096,400\n")
    for line in (
        "check ?.yaml --baseline ? --update --junit j.xml --markdown m.md --workers 1",
        "profile import ?.csv --out ?.yml --model ?",
        "profile show ?.yml",
        "trace calibrate trace.parquet --out ?.parquet --sts-out ?.json",
        "trace calibrate trace.parquet --sts-in ?.json --out scaled.parquet",
        "trace import ?.parquet --out imported.parquet",
        "trace inspect ?.parquet",
    ):
        command(*line.replace("?", NOT_UTF_8).split())
    assert titles == [r"\udcff"] * 2
    assert read_profile(Path(f"{NOT_UTF_8}.yml")).provenance.model == r"\udcff"
    assert r"\udcff.parquet" in read_trace(Path("imported.parquet")).provenance.source
    assert r"\udcff.json" in read_trace(Path("scaled.parquet")).provenance.caveats[-1]
