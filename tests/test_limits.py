"""Past each limit comes a refusal that names it. A limit that is costly to reach is lowered."""

import gzip
import json
import os
import re
import threading
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

import dspark_sim
from dspark_sim import InputError, limits
from dspark_sim.experiment.inputs import open_experiment
from dspark_sim.files import yaml as bounded
from dspark_sim.files.disk import read_text, text_blocks
from dspark_sim.files.json import read_records
from dspark_sim.files.yaml import parse_yaml
from dspark_sim.limits import GB, MB, FileLimit
from dspark_sim.measure.prompts import read_prompts
from dspark_sim.profiles.files import read_profile
from dspark_sim.studies.baseline import read_baseline
from dspark_sim.traces.files import read_trace
from dspark_sim.workloads.log_formats import ReadOptions
from dspark_sim.workloads.log_reader import read_log
from tests.builders import ROOT, experiment

LOG = "arrived_at,num_prefill_tokens,num_decode_tokens\n0,8,8\n"
SMALL_TABLE = FileLimit("a table", "Cut it.", 1 * MB, 1000)


def written(name, content):
    Path(name).write_bytes(content if isinstance(content, bytes) else content.encode())
    return Path(name)


def arrivals(path):
    return read_log(path, ReadOptions())


def test_the_page_gives_every_limit():
    def size(count):
        return f"{count // GB} GB" if count >= GB else f"{count // MB} MB"

    def shown(name, value):
        if isinstance(value, FileLimit):
            rows = f", {value.max_rows:,} rows" if value.max_rows else ""
            return size(value.max_bytes) + rows
        return size(value) if name.endswith("_BYTES") else f"{value:,.0f}"

    page = (ROOT / "docs/reference/limits.md").read_text(encoding="utf-8")
    stated = {name: value for value, name in re.findall(r"\| ([^|]+) \| `(\w+)` \|\n", page)}
    named = {name: value for name, value in vars(limits).items() if name.isupper() and "_" in name}
    assert stated == {name: shown(name, value) for name, value in named.items()}


@pytest.mark.parametrize(
    ("name", "read", "max_bytes", "cause"),
    [
        ("e.yaml", open_experiment, 8 * MB, "8 MB for a settings file"),
        ("p.yaml", read_profile, 8 * MB, "8 MB for a settings file"),
        ("r.yaml", read_trace, 8 * MB, "8 MB for a settings file"),
        ("b.json", read_baseline, 2 * GB, "2 GB for a file that is read whole"),
        ("t.csv", read_trace, 4 * GB, "4 GB for a table"),
        ("t.parquet", read_trace, 4 * GB, "4 GB for a table"),
        ("p.txt", lambda path: read_prompts("a", path), 4 * GB, "4 GB for a table"),
        ("a.csv", arrivals, 16 * GB, "16 GB for a request log"),
    ],
)
def test_a_large_file_is_refused_unread(name, read, max_bytes, cause):
    os.truncate(written(name, LOG), max_bytes + 1)  # sparse
    with pytest.raises(InputError, match=f"{name}: is over the limit of {cause}"):
        read(Path(name))
    Path(name).unlink()


def test_gzip_is_held_to_the_limit_once_unpacked():
    with pytest.raises(InputError, match="unpacks to over the limit of 8 MB"):
        read_profile(written("p.yaml", gzip.compress(b"#" * (8 * MB + 1), 1)))


def test_a_gzip_bomb_is_stopped_long_before_the_size_limit():
    with pytest.raises(InputError, match="200 times its size"):
        read_text(written("bomb.gz", gzip.compress(b" " * MB) * 1000))
    assert len(read_text(written("small.gz", gzip.compress(b" " * MB) * 40))) == 40 * MB


def test_rows_are_counted():
    assert list(text_blocks(written("t.csv", "a,b\n" * 1001), SMALL_TABLE))
    with pytest.raises(InputError, match="limit of 1,000 rows for a table"):
        list(text_blocks(written("t.csv", "a,b\n" * 1002), SMALL_TABLE))


def test_an_endless_line():
    os.truncate(written("a.csv", LOG), 10 * GB)
    with pytest.raises(InputError, match="line 3: is over the limit of 16,000,000 characters"):
        arrivals(Path("a.csv"))
    Path("a.csv").unlink()


def test_a_json_list_may_be_one_long_line(monkeypatch):
    monkeypatch.setattr(limits, "MAX_LINE_CHARACTERS", 100)
    rows = [{"arrived_at": 0, "num_prefill_tokens": 8, "num_decode_tokens": 8}] * 10
    assert arrivals(written("a.json", json.dumps(rows))).rows == 10


@pytest.mark.parametrize(
    "text",
    [
        "request,accepted" + ",x" * 16_383,
        "".join(f'{{"key {index}": 1}}\n' for index in range(16_385)),
    ],
    ids=["CSV", "JSON Lines"],
)
def test_columns(text):
    with pytest.raises(InputError, match="limit of 16,384 columns"):
        read_trace(written("t", text))


def test_sparse_json_is_not_filled_in():
    text = "".join(f'{{"{index % 16_000}": 1}}\n' for index in range(32_000))
    with pytest.raises(InputError, match="as a table, is over the limit of 4 GB"):
        read_trace(written("t", text))


@pytest.mark.parametrize(
    "nest",
    [
        lambda texts: texts,
        lambda texts: pa.ListArray.from_arrays([0, len(texts)], texts),
        lambda texts: pa.StructArray.from_arrays([texts], ["inner"]),
    ],
    ids=["column", "list", "struct"],
)
def test_parquet_that_repeats_a_long_text(nest):
    texts = pa.DictionaryArray.from_arrays(np.zeros(10_000, np.int32), ["x" * 500_000])
    pq.write_table(pa.table({"request": nest(texts)}), "t.parquet", store_schema=False)
    with pytest.raises(InputError, match="unpacks to over the limit of 4 GB"):
        read_trace(Path("t.parquet"))


@pytest.mark.parametrize(
    ("rows", "columns", "cause"), [(1001, 1, "1,000 rows"), (1000, 126, "unpacks to over")]
)
def test_parquet_is_judged_by_its_footer(monkeypatch, rows, columns, cause):
    monkeypatch.setattr("dspark_sim.files.parquet.TABLE_FILE", SMALL_TABLE)
    pq.write_table(pa.table({f"c{n}": np.zeros(rows) for n in range(columns)}), "t.parquet")
    with pytest.raises(InputError, match=cause):
        read_trace(Path("t.parquet"))


def test_parquet_with_many_distinct_texts_is_read():
    names = [f"request {index:030}" for index in range(20_000)]
    table = pa.table({"request": names, "round": [0] * 20_000, "accepted": [1] * 20_000})
    for options in (
        {},
        {"use_dictionary": False, "column_encoding": {"request": "DELTA_BYTE_ARRAY"}},
    ):
        pq.write_table(table, "t.parquet", **options)
        assert len(read_trace(Path("t.parquet")).domains) == 20_000


@pytest.mark.skipif(os.name != "posix", reason="needs pipes and devices that have names")
class TestPipes:
    def test_one_that_ends_is_read(self, cli):
        reader, writer = os.pipe()
        os.write(writer, b'{"accept_length": 1.5}')
        os.close(writer)
        result = cli("trace", "synth", f"/dev/fd/{reader}", "--gamma", 1, "--out", "t.parquet")
        os.close(reader)
        assert result.status == 0 and "Accepted length 1.50" in result.out

    def test_one_is_read_when_its_writer_comes(self):
        os.mkfifo("pipe")
        content = gzip.compress("é\r\n".encode("utf-16"))
        threading.Thread(target=Path("pipe").write_bytes, args=[content], daemon=True).start()
        assert read_text(Path("pipe")) == "é\n"

    def test_one_that_gives_for_ever(self, monkeypatch):
        monkeypatch.setattr(limits, "MAX_PIPE_BYTES", 2 * MB)
        with pytest.raises(InputError, match="limit of 2 MB for a pipe"):
            read_text(Path("/dev/zero"))

    @pytest.mark.parametrize("command", ["trace import", "profile import"])
    def test_one_is_not_read_twice(self, cli, command):
        os.mkfifo("pipe")
        result = cli(*command.split(), "pipe", "--out", "out.csv")
        assert result.status == 2 and "pipe: is a pipe or a device" in result.err


def doubling(first, step, count):
    lines = (f"a{n + 1}: &a{n + 1} {step.replace('*', f'*a{n}')}" for n in range(count))
    return "\n".join([f"a0: &a0 {first}", *lines])


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        (doubling("[1]", "[*, *, *]", 15), "200,000 values once aliases"),
        (doubling("{k: 1}", "{<<: [*, *, *, *, *]}", 12), "200,000 values once aliases"),
        (doubling("x" * 100_000, "[*, *]", 8), "8,000,000 characters once aliases"),
        (doubling("[1]", "[*]", 40), "32 levels once aliases"),
        ("&a {<<: *a}", "32 levels once aliases"),
        ("[" * 100_000, "32 levels"),
        ("? " * 100_000, "32 levels"),
        ("seed: " + "9" * 101, "100 digits"),
        ("seed: !!int " + "1:" * 10_000 + "1", "100 digits"),
    ],
    ids=lambda value: value[:20],
)
def test_yaml(text, cause):
    with pytest.raises(InputError, match=rf"f, line \d+: .*over the limit of {cause}"):
        parse_yaml(text, "f")


def test_yaml_is_not_parsed_beyond_the_limit(monkeypatch):
    monkeypatch.setattr(bounded, "MAX_VALUES", 50)
    assert len(parse_yaml("[" + "1, " * 49 + "]", "f")[0]) == 49
    with pytest.raises(InputError, match="limit of 50 values"):
        parse_yaml("[" + "1, " * 60 + "\n} is not YAML", "f")


def test_set_is_held_to_the_levels():
    with pytest.raises(InputError, match="limit of 32 levels"):
        open_experiment(experiment(), ["a." * 2000 + "b=1"])


def cyclic():
    value = {}
    value["self"] = value
    return value


def shared():
    value = [1]
    for _ in range(25):
        value = [value, value, value]
    return value


@pytest.mark.parametrize(
    ("make", "cause"),
    [
        (cyclic, "32 levels, or contains itself"),
        (shared, "200,000 values"),
        (lambda: range(10**13), "200,000 values"),
        (lambda: 10**5000, "100 digits"),
    ],
)
def test_python_settings(make, cause):
    policy = {"type": "python", "policy": "own.py", "params": {"x": make()}}
    with pytest.raises(InputError, match=f"experiment: policies: .*over the limit of {cause}"):
        dspark_sim.run(experiment(policies=[policy]))


@pytest.mark.parametrize("levels", [101, 900, 200_000])
@pytest.mark.parametrize("read", [read_records, read_trace, lambda path: read_prompts("a", path)])
def test_deep_json(read, levels):
    text = '{"prompt": "a", "accepted": ' + "[" * (levels - 1) + "]" * (levels - 1) + "}\n"
    with pytest.raises(InputError, match=r"f.jsonl.*over the limit of 100 levels of JSON"):
        read(written("f.jsonl", text))


def test_brackets_in_json_text_are_not_levels():
    text = '\\"\\' + "[{" * 200
    path = written("f.json", json.dumps({"a": "\\", "b": text, "c": [[]] * 200}))
    assert read_records(path)[0].data["b"] == text


def test_json_values(monkeypatch):
    monkeypatch.setattr(limits, "MAX_JSON_VALUES", 100)
    with pytest.raises(InputError, match="limit of 100 JSON values"):
        read_records(written("f.json", json.dumps({"a": [1] * 101})))


@pytest.mark.parametrize(
    ("header", "rows", "cause"),
    [
        (",".join(f"conf_{k}" for k in range(1, 66)), [",".join("1" * 65)], "Keep 64 at most"),
        ("domain", ["x" * 201], "limit of 200 characters"),
        ("domain", range(10_001), "limit of 10,000 domains"),
    ],
    ids=["gamma", "name", "domains"],
)
def test_traces(header, rows, cause):
    lines = [f"request,round,accepted,{header}", *(f"{n},0,1,{r}" for n, r in enumerate(rows))]
    with pytest.raises(InputError, match=cause):
        read_trace(written("t.csv", "\n".join(lines)))


def test_a_synthetic_trace(cli):
    flags = ["--accept-len", 60, "--gamma", 64, "--responses", 4096]
    result = cli("trace", "synth", *flags, "--out", "t.parquet")
    assert result.status == 2 and re.search("--responses.*limit of 250,000,000", result.err)


@pytest.mark.parametrize(
    ("rows", "cause"),
    [
        (
            [{"sample_batch_tokens": [*range(1, 99_002)], "sample_steps_per_sec": [9] * 99_001}],
            "limit of 99,000 sizes",
        ),
        (
            [
                {"batch_size_per_rank": size, "batch_tokens": size * block, "steps_per_sec": 9}
                for size in range(1, 514)
                for block in (1, 2)
            ],
            "limit of 512 batch sizes",
        ),
    ],
)
def test_imported_costs(cli, rows, cause):
    result = cli("profile", "import", written("f.json", json.dumps(rows)), "--out", "p.yaml")
    assert result.status == 2 and cause in result.err
