"""Logs from proxies, tracing tools and billing pages: nested, wrapped, totalled or since 1970."""

import json
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

from dspark_sim.errors import InputError
from dspark_sim.files import disk
from dspark_sim.workloads.log_formats import ReadOptions
from dspark_sim.workloads.log_reader import read_log
from dspark_sim.workloads.traffic import Workload, generate
from tests.builders import only_row
from tests.workloads.test_arrivals import rows

LOGS = Path(__file__).with_name("logs")
THREE = [(0, 100, 10), (2, 200, 20), (4, 300, 30)]
LITELLM = json.loads((LOGS / "litellm.json").read_text())["data"]
AIPERF = [json.loads(line) for line in (LOGS / "aiperf-requests.jsonl").read_text().splitlines()]
USAGE = (LOGS / "openai-usage.csv").read_text()
LANGFUSE = [
    {"type": "SPAN", "startTime": "2026-03-02T08:00:00.000Z", "usageDetails": {"total": 0}},
    *(
        {
            "type": "GENERATION",
            "startTime": f"2026-03-02T09:00:0{time_s}.000Z",
            "input": [{"role": "user", "time": 1}],
            "usageDetails": {"input": prompt, "output": output, "total": prompt + output},
        }
        for time_s, prompt, output in THREE
    ),
]


def lines(objects):
    return "\n".join(map(json.dumps, objects))


def as_csv(objects):
    frame = pd.DataFrame(objects)
    return frame.map(lambda x: json.dumps(x) if isinstance(x, dict) else x).to_csv(index=False)


SAVED_AS = {
    "lines": lines,
    "list": json.dumps,
    "page": lambda found: json.dumps({"data": found, "meta": {"page": 1}}),
    "long page": lambda found: json.dumps({"logs": found, "note": "x" * 200_000}),
    "indented page": lambda found: json.dumps({"result": [{"items": found}]}, indent=1),
    "pages": lambda found: lines([{"data": found[:2]}, {"data": found[2:]}, {"data": []}]),
    "indented rows": lambda found: "\n".join(json.dumps(row, indent=2) for row in found),
    "csv": as_csv,
    "flat csv": lambda found: pd.json_normalize(found).to_csv(index=False),
    "parquet": lambda found: pd.DataFrame(found).to_parquet(),
}


def read(content, times="required", **options):
    Path("log").write_bytes(content.encode() if isinstance(content, str) else content)
    return read_log(Path("log"), ReadOptions.model_validate(options), times)


def warnings_of(file):
    return " ".join(file.warnings(jittered=False))


@pytest.mark.parametrize(
    ("name", "totals", "warning"),
    [
        ("litellm.json", [3, 4, 600, 60], ""),
        ("aiperf-requests.jsonl", [3, 4, 600, 60], ""),
        ("openai-usage.csv", [120, 178, 96_000, 24_000], "within a bucket are assumed"),
        ("epoch-seconds.jsonl", [20, 38, 12_000, 1000], "like s since 1970"),
        ("epoch-ms.csv", [20, 3.8, 12_000, 1000], "like ms since 1970"),
        ("rounded-times.csv", [20, 0, 7480, 880], "6 digits, which resolve only 2.8 hours"),
    ],
)
def test_totals_and_warnings(cli, name, totals, warning):
    result = cli("arrivals", LOGS / name, "--json")
    facts = json.loads(result.out)
    keys = ("requests", "duration_s", "input_tokens", "output_tokens")
    assert [facts[key] for key in keys] == totals
    assert warning in " ".join(result.err.split()) and bool(warning) == bool(result.err)


@pytest.mark.parametrize("saved_as", SAVED_AS)
@pytest.mark.parametrize("kind", ["LiteLLM", "AIPerf", "Langfuse"])
def test_every_wrapping_gives_the_same_requests(kind, saved_as):
    file = read(SAVED_AS[saved_as]({"LiteLLM": LITELLM, "AIPerf": AIPERF}.get(kind, LANGFUSE)))
    assert (file.format, rows(file), warnings_of(file)) == (kind, THREE, "")


@pytest.mark.parametrize("saved_as", ["lines", "page", "csv"])
@pytest.mark.parametrize(
    ("found", "extra", "reason"),
    [
        (AIPERF, {"metadata": AIPERF[0]["metadata"], "error": {"code": 500}}, "failed"),
        (LITELLM, LITELLM[0] | {"status": "failure"}, "failed"),
        (LITELLM, LITELLM[0] | {"cache_hit": "True"}, "from its cache"),
        (LANGFUSE, LANGFUSE[1] | {"usageDetails": {}}, "without token counts"),
    ],
)
def test_calls_that_cannot_be_replayed_are_counted(monkeypatch, saved_as, found, extra, reason):
    monkeypatch.setattr(disk, "BLOCK_CHARACTERS", 600)
    file = read(SAVED_AS[saved_as]([*found, *[extra] * 9]))
    assert rows(file) == THREE and f"9 {reason}" in warnings_of(file)


def test_tokens_outside_both_lengths_are_reported():
    cached = LANGFUSE[1] | {"usageDetails": {"input": 5, "cached": 90, "output": 5, "total": 100}}
    assert "90 tokens in `usagedetails.total`" in warnings_of(read(lines([cached])))


def test_columns_and_where_take_dotted_paths():
    found = [
        {"at": {"startMs": t * 1000}, "tags": {"gen_ai.in": i, "out": o, "app": {"id": app}}}
        for t, i, o in THREE
        for app in "ab"
    ]
    columns = {"time": "at.start_ms", "input_tokens": "tags.gen_ai.in", "output_tokens": "tags.out"}
    text = json.dumps({"hits": found})
    assert rows(read(text, columns=columns, where={"tags.app.id": "a"})) == THREE
    with pytest.raises(InputError, match=r"no column named 'tags\.reply'"):
        read(text, columns=columns | {"output_tokens": "tags.reply"})


def test_a_list_in_a_row_does_not_replace_the_row():
    assert rows(read(lines(row | {"data": [{"timestamp": 1}] * 2} for row in LITELLM))) == THREE


def since_1970(per_second, header="time,input_tokens,output_tokens"):
    return "\n".join([header, *(f"{(1766683651 + t) * per_second},{i},{o}" for t, i, o in THREE)])


@pytest.mark.parametrize("per_second", [1, 10**3, 10**6, 10**9])
def test_times_since_1970_settle_their_unit(per_second):
    assert rows(read(since_1970(per_second))) == THREE
    assert (
        rows(read(since_1970(per_second, "arrived_at,num_prefill_tokens,num_decode_tokens")))
        == THREE
    )


def test_a_stated_unit_wins_with_a_warning_and_a_named_one_is_asked_about():
    file = read(since_1970(1), time_unit="ms")
    assert file.log.duration_s() == 0.004 and "like s since 1970" in warnings_of(file)
    with pytest.raises(InputError, match=r"its name says ms\. Set `time_unit`"):
        read(since_1970(1, "at_ms,input_tokens,output_tokens"), columns={"time": "at_ms"})


def test_equal_times_are_reported():
    file = read((LOGS / "rounded-times.csv").read_text(), time_unit="ms")
    assert "the same `timestamp` for all 20 requests" in warnings_of(file)


def by_minute(time_ns):
    return np.bincount(time_ns // 60_000_000_000).tolist()


def test_buckets_keep_their_counts_and_arrive_at_random_within():
    log = read(USAGE).log
    assert by_minute(log.time_ns) == [30, 60, 30]
    assert (set(log.input_tokens), set(log.output_tokens)) == ({800}, {200})
    workload = Workload(None, None, 1, 1, requests=120, arrivals=log)
    one, other = (generate(workload, 0, repeat).due_ns for repeat in (0, 1))
    assert by_minute(one) == by_minute(other) == [30, 60, 30] and (one != other).all()
    gaps = np.diff(one[30:90])
    assert gaps.min() >= 0 and gaps.std() / gaps.mean() == pytest.approx(1, abs=0.3)
    assert only_row(workload={"arrivals": "log"}).output_tokens == 24_000


def test_a_page_of_buckets_with_several_models_and_an_idle_minute():
    def bucket(minute, *results):
        keys = ("model", "num_model_requests", "input_tokens", "output_tokens")
        start = 1790000040 + 60 * minute
        found = [dict(zip(keys, result, strict=True)) for result in results]
        return {"start_time": start, "end_time": start + 60, "results": found}

    page = [bucket(0, ("a", 7, 100, 20), ("b", 3, 3000, 5)), bucket(1), bucket(2, ("a", 4, 9, 4))]
    file = read(json.dumps({"data": page}))
    assert by_minute(file.log.time_ns) == [10, 0, 4] and file.skipped == {"idle": 1}
    assert (file.facts["input_tokens"], file.facts["output_tokens"]) == (3109, 29)
    assert by_minute(read(json.dumps(page), where={"model": "a"}).log.time_ns) == [7, 0, 4]


def test_a_window_cuts_through_buckets_and_lengths_need_no_times():
    idle = "1790000220,1790000280,,,,,,,\n"
    assert len(read(USAGE + idle, start_s=30, duration_s=40).log) == 15 + 10
    assert len(read(USAGE, times="unused").log) == 120


def test_any_table_of_totals_can_be_named_as_one():
    text = "time,requests,input_tokens,output_tokens\n" + "".join(
        f"2026-03-02 09:0{minute},{n},{8 * n},{n}\n" for minute, n in [(0, 2), (2, 5), (3, 1)]
    )
    assert "set `columns: {requests: requests}`" in warnings_of(read(text))
    assert by_minute(read(text, columns={"requests": "requests"}).log.time_ns) == [2, 0, 5, 1]


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ("60.0,small", ",small", "line 3: `num_model_requests` is empty"),
        ("60.0,small", "0,small", "line 3: `num_model_requests` is '0'"),
        ("1790000100,1790000160", "1790000100,1790000100", "line 3: `end_time`.*after"),
        ("60.0,small,48000.0,12000.0", "1e8,small,1e9,1e9", "Take a window"),
    ],
)
def test_bad_buckets(old, new, message):
    with pytest.raises(InputError, match=message):
        read(USAGE.replace(old, new))
