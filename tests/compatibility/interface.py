"""The names that users' scripts depend on, as the installed version gives them."""

import json
from pathlib import Path

import pandas as pd
import yaml

from tests.docs.commands import commands, flags_of

_SMALL = {
    "version": 1,
    "profile": "profile.yaml",
    "trace": "trace-v1.parquet",
    "repeats": 2,
    "slo": {"user_tok_s": 250, "attainment": 0.5},
    "workload": {"concurrency": 4, "requests": 8, "input_tokens": 8, "output_tokens": 16},
    "policies": [{"type": "dspark"}],
}
_TIMED = {
    "schedule": [{"duration_s": 2, "rate": 20}],
    "timeout_s": 100,
    "input_tokens": 16,
    "output_tokens": 8,
    "classes": [{"name": "a"}, {"name": "b"}],
}
_BROKEN = {"type": "python", "name": "broken", "policy": "broken.py:choose"}
# Between them, these write every optional column.
RUNS = {
    "run --no-report --records --timeline": {
        "workload": _TIMED,
        "engine": {"max_queue": 100, "prefix_hit_rate": 0.5},
        "sla": 50,
    },
    "run": {"policies": [{"type": "none"}, _BROKEN]},
    "plan --no-report": {"workload": _TIMED, "cluster": {"prefill_replicas": [0, 1]}},
    "plan --no-report --replicas 1": {},
    "tune": {},
}


def flags():
    return {words: sorted(flags_of(command)) for words, command in commands().items()}


def settings(cli):
    """Every key of an experiment, by its path."""
    schema = json.loads(cli("schema").out)

    def walk(node, path):
        if not isinstance(node, dict) or node.get("$ref", "").endswith("JsonValue"):
            return
        if "$ref" in node:
            yield from walk(schema["$defs"][node["$ref"].split("/")[-1]], path)
        for key, child in node.get("properties", {}).items():
            yield ".".join([*path, key])
            yield from walk(child, [*path, key])
        options = [child for key in ("anyOf", "oneOf", "allOf") for child in node.get(key, [])]
        for child in (*options, node.get("items"), node.get("additionalProperties")):
            yield from walk(child, path)

    return sorted(set(walk(schema, [])))


def written(cli, command):
    """By file name, a table's columns or a JSON object's keys."""
    Path("broken.py").write_text("def choose(step):\n    raise ValueError")
    Path("small.yaml").write_text(yaml.safe_dump(_SMALL | RUNS[command]))
    out = Path(command.replace(" ", ""))
    result = cli(*command.split(), "small.yaml", "--out", out, "--workers", 1)
    assert out.exists(), result.err
    readers = {
        ".csv": pd.read_csv,
        ".parquet": pd.read_parquet,
        ".json": lambda path: json.loads(path.read_bytes()),
    }
    return {p.name: list(readers.get(p.suffix, lambda _: ())(p)) for p in sorted(out.iterdir())}
