"""Files of requests, in their publishers' formats and as people save them."""

import gzip
import io
import json
from itertools import count
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from pytest import approx

from dspark_sim.errors import InputError
from dspark_sim.files import disk
from dspark_sim.workloads.log_formats import ReadOptions
from dspark_sim.workloads.log_reader import read_log

AZURE = """TIMESTAMP,ContextTokens,GeneratedTokens
2023-11-16 23:59:58.5000000,374,44
2023-11-16 23:59:59.7500000,396,109
2023-11-17 00:00:01.0000000,879,55
2023-11-17 13:00:00.0000000,91,16
"""
VIDUR = """arrived_at,num_prefill_tokens,num_decode_tokens
0.0,374,44
1.25,396,109
2.5,879,55
46801.5,91,16
"""
REQUESTS = [(0, 374, 44), (1.25, 396, 109), (2.5, 879, 55), (46801.5, 91, 16)]

# Invented requests, in each publisher's columns and units. Every file has prompts of 600, 30 and
# 1,100 tokens, and outputs of 7, 250 and 43.
FORMATS = {
    "azure-2023.csv": """TIMESTAMP,ContextTokens,GeneratedTokens
2023-03-01 09:59:58.1234560,600,7
2023-03-01 10:00:00.0000010,30,250
2023-03-01 10:57:03.9000000,1100,43
""",
    "azure-2024.csv": """TIMESTAMP,ContextTokens,GeneratedTokens
2024-03-01 00:00:00.002500+00:00,600,7
2024-03-01 00:00:01+00:00,30,250
2024-03-01 00:00:01.250001+00:00,1100,43
""",
    "vidur.csv": """arrived_at,num_prefill_tokens,num_decode_tokens
0.0,600,7
1.876545,30,250
3425.776544,1100,43
""",
    "vidur-lengths.csv": """num_prefill_tokens,num_decode_tokens,num_total_tokens,pd_ratio
600,7,607,85.71428571428571
30,250,280,0.12
1100,43,1143,25.58139534883721
""",
    "burstgpt.csv": """Timestamp,Model,Request tokens,Response tokens,Total tokens,Log Type
9,ChatGPT,600,7,607,Conversation log
9,GPT-4,30,250,280,API log
2009,ChatGPT,1100,43,1143,Conversation log
""",
    "mooncake.jsonl": """\
{"timestamp": 0, "input_length": 600, "output_length": 7, "hash_ids": [0, 1]}
{"timestamp": 0, "input_length": 30, "output_length": 250, "hash_ids": [2]}
{"timestamp": 61999, "input_length": 1100, "output_length": 43, "hash_ids": [0, 3, 4]}
""",
    "bailian.jsonl": "".join(
        json.dumps(
            {"chat_id": chat, "parent_chat_id": -1, "timestamp": time_s, "input_length": prompt}
            | {"output_length": output, "type": "text", "turn": 1, "hash_ids": list(range(blocks))}
        )
        + "\n"
        for chat, (time_s, prompt, output, blocks) in enumerate(
            [(0.0, 600, 7, 38), (0.5, 30, 250, 2), (12.125, 1100, 43, 69)]
        )
    ),
}
WEKA = {
    "id": "trace_1",
    "models": ["m"],
    "block_size": 64,
    "hash_id_scope": "local",
    "requests": [{"t": 0.0, "type": "n", "model": "m", "in": 100, "out": 9, "hash_ids": [1]}],
}
TRACELAB = {"provider": "p", "session_id": "p:1", "round_index": 0, "input_tokens_total": 100}


@pytest.fixture(params=[2**23, 60], ids=["whole", "in parts"])
def read(request, monkeypatch):
    monkeypatch.setattr(disk, "BLOCK_CHARACTERS", request.param)

    def run(content, hashes=False, **options):
        Path("a.csv").write_bytes(content.encode() if isinstance(content, str) else content)
        need = "required" if hashes else "unused"
        return read_log(Path("a.csv"), ReadOptions.model_validate(options), hashes=need)

    return run


def rows(file):
    log = file.log
    return list(zip(log.time_ns / 1e9, log.input_tokens, log.output_tokens, strict=True))


def json_lines(scale, **extra):
    keys = ("timestamp", "input_length", "output_length")
    lines = [dict(zip(keys, (t * scale, i, o), strict=True)) | extra for t, i, o in REQUESTS]
    return "\n".join(map(json.dumps, lines))


def with_times(*times):
    lines = [f'"{time}",{i},{o}' for time, (_, i, o) in zip(times, REQUESTS, strict=True)]
    return "\n".join([AZURE.splitlines()[0], *lines])


@pytest.mark.parametrize(
    ("name", "kind", "duration_s"),
    [
        ("azure-2023.csv", "Azure", 3425.776544),
        ("azure-2024.csv", "Azure", 1.247501),
        ("vidur.csv", "Vidur", 3425.776544),
        ("vidur-lengths.csv", "Vidur", None),
        ("burstgpt.csv", "BurstGPT", 2000),
        ("mooncake.jsonl", "Mooncake", 61.999),
        ("bailian.jsonl", "Bailian", 12.125),
    ],
)
def test_totals_of_each_published_format(cli, name, kind, duration_s):
    Path(name).write_text(FORMATS[name])
    facts = json.loads(cli("arrivals", name, "--json").out)
    assert [facts[key] for key in ("format", "rows", "duration_s")] == [kind, 3, duration_s]
    assert (facts["input_tokens"], facts["output_tokens"]) == (1730, 300)


def test_a_file_of_one_request(cli):
    Path("a.jsonl").write_text(FORMATS["bailian.jsonl"].splitlines()[0])
    facts = json.loads(cli("arrivals", "a.jsonl", "--json").out)
    keys = ("format", "rows", "duration_s", "input_tokens", "output_tokens")
    assert [facts[key] for key in keys] == ["Bailian", 1, 0, 600, 7]


def test_azure_and_vidur_give_the_same_requests(read):
    assert rows(read(FORMATS["azure-2023.csv"])) == rows(read(FORMATS["vidur.csv"]))


@pytest.mark.parametrize(
    ("name", "records", "kind"),
    [
        ("a.json", [WEKA], "WEKA"),
        ("a.jsonl", [TRACELAB, TRACELAB | {"round_index": 1}], "TraceLab"),
    ],
)
def test_sessions_are_refused_as_arrivals(name, records, kind):
    Path(name).write_text("\n".join(map(json.dumps, records)))
    with pytest.raises(InputError, match=f"is a {kind} session trace.*`workload.sessions`"):
        read_log(Path(name), ReadOptions())


@pytest.mark.parametrize(
    "content",
    [
        AZURE,
        VIDUR,
        gzip.compress(AZURE.encode()),
        AZURE.replace("\n", "\r\n").rstrip().encode("utf-8-sig"),
        AZURE.replace(",", "\t").encode("utf-16"),
        AZURE.replace(",", ";").replace(".", ","),
        VIDUR.replace(",", ";").replace(".", ",").upper(),
        "Time, by day\n\n" + VIDUR.replace("2.5", ",,\n\n2.5"),
        AZURE.replace(".0000000", "").replace(",", "+00:00,", 3).replace("+00:00", "", 2),
        VIDUR.replace(
            "arrived_at,num_prefill_tokens,num_decode_tokens",
            "Time,PromptTokenCount,GeneratedTokenCount",
        ),
        json_lines(1000, hash_ids=[0]),
        json_lines(1000, hash_ids=[0]).replace("\n", "\n\n"),
        json_lines(1, hash_ids=[0], chat_id=0),
        "[" + json_lines(1, chat_id=0).replace("\n", ",") + "]",
        "Timestamp,Session ID,Request tokens,Response tokens\n"
        + "".join(f"{t + 19440110},,{i},{o}\n" for t, i, o in REQUESTS),
        with_times(
            "11/16/2023 11:59:58.5 PM",
            "11/16/2023 11:59:59.75 PM",
            "11/17/2023 12:00:01 AM",
            "11/17/2023 1:00 PM",
        ),
        with_times(
            "30/11/23 23:59:58,5", "30/11/23 23:59:59,75", "01/12/23 00:00:01", "01/12/23 13:00"
        ),
        with_times(
            "01.02.2024 23:59:58.5",
            "01.02.2024 23:59:59.75",
            "02.02.2024 00:00:01",
            "02.02.2024 13:00",
        ),
        with_times(
            "Thu, 16 Nov 2023 23:59:58.5 GMT",
            "November 16, 2023 23:59:59.75",
            "2023/11/17 01:00:01+01:00",
            "2023-11-17T08:00:00-0500",
        ),
    ],
    ids=count(),
)
def test_every_spelling_gives_the_same_requests(read, content):
    assert rows(read(content)) == REQUESTS


def test_a_generic_file_needs_its_columns_and_unit(read):
    content = "At,In,Out\n" + "".join(f"{t * 1000},{i},{o}\n" for t, i, o in REQUESTS)
    columns = {"time": "at", "input_tokens": "In", "output_tokens": "Out"}
    assert rows(read(content, columns=columns, time_unit="ms")) == REQUESTS
    with pytest.raises(InputError, match="time_unit"):
        read(content, columns=columns)
    with pytest.raises(InputError, match="time_unit"):
        read(json_lines(1))
    with pytest.raises(InputError, match="Did you mean 'out'"):
        read(content, columns=columns | {"output_tokens": "outs"})


def test_a_date_is_ambiguous_only_where_it_changes_the_gaps(read):
    times = ["01/02/2024 23:59:58.5", "01/02/2024 23:59:59.75"]
    same_day = with_times(*times, "01/02/2024 23:59:59.8", "01/02/2024 23:59:59.9")
    assert read(same_day).log.duration_s() == 1.4
    two_days = with_times(*times, "02/02/2024 00:00:01", "02/02/2024 13:00")
    with pytest.raises(InputError, match=r"line 4: '02/02/2024 00:00:01'.*date_order"):
        read(two_days)
    assert rows(read(two_days, date_order="day-first")) == REQUESTS


def test_unsorted_and_zero_token_rows_are_counted(read):
    header, *lines = VIDUR.splitlines()
    file = read("\n".join([header, *lines[::-1], "1,0,0", "2,5,0"]))
    assert rows(file) == REQUESTS
    assert (file.out_of_order, file.skipped) == (3, {"with zero tokens": 2})
    assert [text.split(":")[0] for text in file.warnings(jittered=False)] == [
        "has rows with zero input or output tokens",
        "is not in order of time",
    ]


@pytest.mark.parametrize("direction", [1, -1])
def test_a_window_starts_from_the_earliest_row(read, direction):
    lines = [f"{100 + second},{second + 1},1" for second in range(50)][::direction]
    file = read("\n".join([VIDUR.splitlines()[0], *lines]), start_s=10, duration_s=3)
    assert rows(file) == [(0, 11, 1), (1, 12, 1), (2, 13, 1)]
    assert file.skipped == {"outside the window": 47}


def test_rows_can_be_picked_by_a_column(read):
    content = "Timestamp,Model,Request tokens,Response tokens\n1,A,1,1\n2,B,2,2\n4,B,3,3\n"
    assert "mixes requests to A and B" in next(read(content).warnings(jittered=False))
    assert rows(read(content, where={"Model": "B"})) == [(0, 2, 2), (2, 3, 3)]


def test_hashes_stand_for_whole_prefixes(read):
    """The partial block is dropped, and block 8 after another start is another prefix."""
    prompts = {3: [7, 8, 9], 1: [7, 8, 5], 2: [6, 8, 9]}
    lines = [
        json.dumps({"timestamp": t, "input_length": 1030, "output_length": 1, "hash_ids": ids})
        for t, ids in prompts.items()
    ]
    hashes = read("\n".join(lines), hashes=True).log.hashes
    first, other, same = hashes.prefixes_of(np.arange(3), np.full(3, 2), 512).reshape(3, 2)
    assert first.tolist() == same.tolist() and len({*first, *other}) == 4
    with pytest.raises(InputError, match=r"line 1: has 3 hashes for 1030 tokens.*blocks of 16"):
        read("\n".join(lines), hashes=True, hash_block_tokens=16)


def test_a_grid_of_times_suggests_its_jitter(read):
    lines = [f"{3 * (row // 4)},1,1" for row in range(20)]
    file = read("\n".join([VIDUR.splitlines()[0], *lines]))
    assert "jitter_s: 3" in next(file.warnings(jittered=False))
    assert file.log.duration_s() == approx(12) and not list(file.warnings(jittered=True))


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("version https://git-lfs.github.com/spec/v1\noid x\n", "git lfs pull"),
        ("", "no header"),
        (VIDUR.splitlines()[0], "has no rows"),
        (gzip.compress(VIDUR.encode())[:-9], "not a whole gzip"),
        (VIDUR.encode().replace(b"879", b"\xe9"), "line 4: is not UTF-8"),
        (VIDUR.replace("879", "-1"), "line 4: `num_prefill_tokens` is '-1'"),
        (VIDUR.replace("879", '"1,000"'), "line 4.*thousands"),
        (VIDUR.replace("879", "2.000"), "line 4.*thousands"),
        (VIDUR.replace("879", ""), "line 4.*empty"),
        (VIDUR.replace("2.5,879,55", "2.5,879"), "line 4: has 2 cells"),
        (VIDUR.replace("2.5", "1e30"), "line 4.*twelve years"),
        (VIDUR.replace("num_decode", "decode"), "match no known format"),
        (VIDUR.replace("arrived_at", "id"), "no column of times"),
        (VIDUR.splitlines()[0] + "\n1,0,0", "none of its 1 rows"),
        (AZURE.replace("2023-11-17 00:00:01.0000000", "00:01.0"), "line 4.*a date and a time"),
        (AZURE.replace("11-17 00", "13-17 00"), "line 4.*a date and a time"),
        ("# mine\n" + json_lines(1, chat_id=0), "line 1: is not JSON"),
        (json_lines(1, chat_id=0)[:-5], "line 4: is not JSON"),
        (json_lines(1, chat_id=0).replace('"output_length": 55, ', ""), "line 3.*output_length"),
    ],
    ids=count(),
)
def test_bad_files(read, content, message):
    with pytest.raises(InputError, match=f"a.csv.*{message}"):
        read(content)


def test_parquet_gives_the_same_requests(read):
    dated = pd.read_csv(io.StringIO(AZURE), parse_dates=["TIMESTAMP"])
    for frame in (dated, pd.read_csv(io.StringIO(AZURE)), pd.read_csv(io.StringIO(VIDUR))):
        assert rows(read(frame.to_parquet())) == REQUESTS
    with pytest.raises(InputError, match="TraceLab session trace"):
        read(dated.assign(round_index=0, session_id=1).to_parquet())


@pytest.mark.parametrize("kind", [int, str, lambda number: bytes([250 + number])])
def test_parquet_keeps_its_lists_of_hashes(read, kind):
    lists = [[kind(number) for number in ids] for ids in ([1, 2], [1, 3], [1, 2])]
    columns = {"timestamp": [0, 1, 2], "input_length": 1024, "output_length": 1, "hash_ids": lists}
    file = read(pd.DataFrame(columns).to_parquet(), hashes=True)
    assert file.log.hashes.prefixes.tolist() == [0, 1, 0, 2, 0, 1]


@pytest.mark.parametrize("value", ["1", 1, "1.0"])
def test_where_finds_integers_in_a_column_with_gaps(read, value):
    extras = [{"tier": 1}, {}, {}, {}, {"tier": 10}, {"tier": 1}]
    lines = [
        json.dumps({"time": row, "input_tokens": row + 1, "output_tokens": 1} | extra)
        for row, extra in enumerate(extras)
    ]
    file = read("\n".join(lines), time_unit="s", where={"tier": value})
    assert rows(file) == [(0, 1, 1), (5, 6, 1)] and file.skipped == {"not matching": 4}
