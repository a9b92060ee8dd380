"""The files that commands write, and their columns, against the reference, both ways."""

import json
from pathlib import Path

import pandas as pd
import yaml

from dspark_sim.traces.trimming import MARK_COLUMNS
from tests.builders import SLOPED, experiment, random_trace
from tests.docs.manual import section

TIMED = {
    "schedule": [{"duration_s": 4, "rate": 20}],
    "timeout_s": 100,
    "input_tokens": 16,
    "output_tokens": 8,
    "classes": [{"name": "a"}, {"name": "b"}],
}
SESSIONS = {"sessions": {"turns": 2}, "concurrency": 2, "input_tokens": 16, "output_tokens": 8}
SLO = {"ttft_ms": 500, "attainment": 0.5}


def written_by(cli, command, *options, trace=None, out="out", **settings):
    """By file name, a table's columns or a JSON object's keys."""
    Path("e.yaml").write_text(yaml.safe_dump(experiment(SLOPED, trace, **settings)))
    result = cli(command, "e.yaml", "--out", out, "--workers", 1, *options)
    assert Path(out).exists(), result.err
    readers = {".csv": pd.read_csv, ".parquet": pd.read_parquet, ".json": read_json}
    return {p.name: set(readers.get(p.suffix, lambda _: ())(p)) for p in Path(out).iterdir()}


def read_json(path):
    return json.loads(path.read_text(encoding="utf-8"))


def documented(link, header="Column"):
    return set(section(f"reference/{link}").names(header))


def test_run(cli):
    Path("broken.py").write_text("def choose(step):\n    raise ValueError")
    policies = [{"type": "none"}, {"type": "python", "name": "x", "policy": "broken.py:choose"}]
    engine = {"max_queue": 100, "prefix_hit_rate": 0.5}
    settings = {"workload": TIMED, "slo": SLO, "engine": engine, "sla": 50, "repeats": 2}
    files = written_by(cli, "run", "--records", "--timeline", **settings)
    failed = written_by(cli, "run", "--no-report", out="failed", policies=policies)

    lengths = [{"type": "fixed", "k": [1, 2]}, {"type": "dspark"}]
    loads = {"concurrency": [1, 2], "requests": 4, "output_tokens": 8}
    compared = written_by(cli, "run", out="compared", policies=lengths, workload=loads)
    assert {*files, *compared} == documented("results.md#files", "File")
    agents = {"workload": SESSIONS, "engine": {"prefix_cache": True}, "slo": SLO}
    by_session = written_by(cli, "run", "--records", "--no-report", out="sessions", **agents)
    files["requests.parquet"] |= by_session["requests.parquet"]
    columns = files["summary.csv"] | failed["summary.csv"] | by_session["summary.csv"]
    assert columns == documented("results.md#summarycsv")
    assert files["classes.csv"] - files["summary.csv"] == {"class"}
    assert files["gains.csv"] == documented("results.md#gainscsv")
    point = {"policy", "concurrency", "rate", "load_multiplier"}
    assert files["repeats.csv"] - files["summary.csv"] == {"repeat"}
    for name in ("differences.csv", "requests.parquet", "timeline.csv"):
        assert files[name] - point == documented(f"results.md#{name.replace('.', '')}")
    assert files["manifest.json"] == documented("results.md#manifestjson", "Key")


def test_plan(cli):
    settings = {"workload": TIMED, "slo": SLO, "cluster": {"prefill_replicas": [0, 1]}}
    files = written_by(cli, "plan", **settings)
    fixed_fleet = ("--replicas", 1, "--no-report")
    by_load = written_by(cli, "plan", *fixed_fleet, out="load", slo={"user_tok_s": 150})
    Path("a.csv").write_text("arrived_at,num_prefill_tokens,num_decode_tokens\n0,8,8\n7200,8,8")
    asked = ("--model", "Qwen3-8B", "--gpu", "h100", "--arrivals", "a.csv", "--ttft-ms", 500)
    cli("plan", *asked, "--drafter", "none", "--out", "asked", "--no-report", "--workers", 1)
    written = {path.name for path in Path("asked").iterdir()}
    assert files.keys() | written == documented("planning.md#files-of-plan", "File")
    columns = files["plan.csv"] | by_load["plan.csv"] | set(pd.read_csv("asked/plan.csv"))
    assert columns == documented("planning.md#plancsv")
    assert files["trials.csv"] - files["plan.csv"] == documented("planning.md#trialscsv")


def test_tune(cli):
    experiment(trace=random_trace())
    assert cli("trace", "calibrate", "trace.parquet", "--out", "scaled.parquet").status == 0
    policies = [{"type": "dspark", "trace": "scaled.parquet"}]
    files = written_by(cli, "tune", trace=random_trace(), policies=policies)
    assert files.keys() == documented("planning.md#files-of-tune", "File")
    assert files["tune.csv"] == documented("planning.md#tunecsv")
    assert files["lengths.csv"] == documented("planning.md#lengthscsv")


def test_trace(cli):
    Path("rounds.csv").write_text("accepted,verified,conf_1,conf_2\n1,1,0.9,0.4\n0,2,0.6,0.8")
    assert cli("trace", "import", "rounds.csv", "--out", "rounds.parquet").status == 0
    assert cli("trace", "synth", "--survival", "0.8,0.6", "--out", "dense.parquet").status == 0
    columns = {*pd.read_parquet("rounds.parquet"), *pd.read_parquet("dense.parquet"), *MARK_COLUMNS}
    assert columns == documented("formats.md#trace")
    printed = json.loads(cli("trace", "inspect", "dense.parquet", "--json").out)
    assert printed.keys() == documented("commands.md#trace-inspect", "Key")


def test_arrivals(cli):
    Path("a.csv").write_text("arrived_at,num_prefill_tokens,num_decode_tokens,session\n0,8,8,a")
    printed = json.loads(cli("arrivals", "a.csv", "--json").out)
    assert {*printed, *printed["as_sessions"]} == documented("commands.md#arrivals", "Key")
