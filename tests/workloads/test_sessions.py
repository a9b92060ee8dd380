"""Recorded sessions, replayed on steps of 10 ms."""

import json
from pathlib import Path

import pytest

import dspark_sim
from dspark_sim.errors import InputError
from dspark_sim.experiment.settings import SessionSettings
from dspark_sim.limits import MAX_SUBAGENT_LEVELS
from dspark_sim.workloads.session_reader import SessionOptions, read_sessions
from tests.builders import experiment


def call(t, hash_ids, think_time=0.0, **changes):
    keys = {"t": t, "in": 16 * len(hash_ids) + 3, "out": 10, "hash_ids": hash_ids}
    return keys | {"api_time": 1.0, "think_time": think_time} | changes


def agent(t, *requests):
    return {"t": t, "type": "subagent", "requests": list(requests)}


def weka(*requests, name="weka.json"):
    Path(name).write_text(json.dumps({"block_size": 16, "requests": list(requests)}))
    return name


def table(text, name="log.csv"):
    Path(name).write_text(text)
    return name


def read(name, **options):
    return read_sessions(Path(name), SessionOptions.model_validate(options))


def replayed(file, **sessions):
    workload = {"sessions": {"file": file, **sessions}, "concurrency": 1}
    settings = experiment(workload=workload, measure="whole-run", engine={"prefix_cache": True})
    return dspark_sim.run(settings, workers=1, records=True)


def test_the_cached_share_is_that_of_the_hashes_and_each_use_has_its_own():
    prompts = [[1, 2], [1, 2, 3, 4], [1, 2, 3, 5, 6], [7, 2, 3], [1, 2, 3, 4, 8]]
    seen, shared = set(), 0
    for ids in prompts:
        prefixes = {tuple(ids[: end + 1]) for end in range(len(ids))}
        shared, seen = shared + len(prefixes & seen), seen | prefixes
    file = weka(*(call(9 * n, ids, 2.0) for n, ids in enumerate(prompts)))
    row = replayed(file, count=3).summary.iloc[0]
    assert row["cached_fraction"] == 16 * shared / sum(16 * len(ids) + 3 for ids in prompts)
    assert row["completed"] == 15 and row["mean_session_s"] == pytest.approx(5 * 0.1 + 4 * 2)


@pytest.mark.parametrize("clock", [0, 3])
def test_a_sub_agent_runs_beside_its_parent(clock):
    inner = agent(3, call(clock, [5], out=100), call(clock + 5, [5, 6], 4.0))
    results = replayed(weka(call(0, [1]), inner, call(4, [1, 2], 2.5)))
    assert results.requests["sent_s"].tolist() == pytest.approx([0, 2.1, 2.6, 7.1])
    row = results.summary.iloc[0]
    assert (row["mean_session_s"], row["model_wait_fraction"]) == pytest.approx((7.2, 1.2 / 7.2))


def test_a_folder_gives_each_of_its_sessions_once():
    Path("all").mkdir()
    for calls in (1, 2, 4):
        weka(*[call(0, [1])] * calls, name=f"all/{calls}.json")
    table("notes", "all/README.md")
    assert replayed("all").summary[["sessions", "completed"]].iloc[0].tolist() == [3, 7]


@pytest.mark.parametrize("count", [1, 2])
def test_few_sessions_that_are_used_again_are_warned_of(count):
    warnings = replayed(weka(call(0, [1])), count=count).warnings
    assert any("over and over" in text for text in warnings) == (count > 1)


def test_tracelab_pauses_from_a_calls_last_output_to_the_next_ones_last_input():
    def row(index, total, prefix, *events):
        times = [{"event_type": e, "timestamp": f"2026-01-01T00:00:{s:02}Z"} for e, s in events]
        keys = {"session_id": "a", "round_index": index, "input_tokens_total": total}
        keys |= {"prefix_tokens": prefix, "output_tokens": 10, "timing_events": times}
        return json.dumps(keys) + "\n"

    first = row(0, 64, 48, ("user_message", 0), ("text", 3), ("tool_call", 4))
    second = row(1, 99, 33, ("tool_result", 5), ("tool_result", 11), ("text", 20))
    calls = replayed(table(second + first, "rounds.jsonl")).requests
    assert calls["sent_s"].tolist() == pytest.approx([0, 7.1])
    assert calls["cached_tokens"].tolist() == [0, 32]


LOG = "time_s,input_tokens,output_tokens,user,took,wait\n0,20,5,a,1,\n2,9,1,,1,\n4,30,5,a,2,7\n"
LOG += "9,31,5,a,1,8\n"


@pytest.mark.parametrize(
    ("columns", "pauses_s"),
    [
        ({}, [0, 4, 5, 0]),
        ({"duration_s": "took"}, [0, 3, 3, 0]),
        ({"think_s": "wait"}, [0, 7, 8, 0]),
    ],
)
def test_any_log_with_a_session_column(columns, pauses_s):
    file = read(table(LOG), columns={"time": "time_s", "session": "user"} | columns)
    assert file.log.bounds.tolist() == [0, 3, 4] and (file.log.pause_ns / 1e9).tolist() == pauses_s
    assert file.log.shared_tokens.tolist() == [0, 25, 30, 0]
    assert any("load is too low" in text for text in file.read_warnings) == (not columns)


@pytest.mark.parametrize("output_tokens", [0, 1])
def test_the_pause_of_a_skipped_row_is_not_lost_in_silence(output_tokens):
    rows = f"a,5,1,0\na,7,{output_tokens},60\na,9,1,2\n"
    file = read(table("session,input_tokens,output_tokens,think_s\n" + rows))
    is_warned = any("1 skipped rows, whose pauses" in text for text in file.read_warnings)
    assert (file.log.pause_ns.sum() / 1e9, is_warned) == [(2, True), (62, False)][output_tokens]


def test_bailian_names_the_turn_before():
    header = "chat_id,parent_chat_id,timestamp,input_length,output_length\n"
    log = read(table(header + "1,-1,0,5,1\n2,-1,1,6,1\n3,1,2,7,1\n4,3,9,8,1\n"), max_think_s=3).log
    assert log.input_tokens.tolist() == [5, 7, 8, 6] and log.pause_ns.sum() == 5e9


def nested(levels):
    return agent(0, nested(levels - 1)) if levels else call(0, [1])


@pytest.mark.parametrize(
    ("entry", "message"),
    [
        (call(1, [1], -2.0), r"requests\[1\].*think_time"),
        (agent(1, {"t": 0, "out": 3}), r"requests\[1\], requests\[0\].*\bin\b"),
        (nested(MAX_SUBAGENT_LEVELS + 1), r"requests\[1\], requests\[0\].*levels of sub-agents"),
    ],
)
def test_a_bad_call_is_refused_with_its_place(entry, message):
    with pytest.raises(InputError, match=rf"weka\.json, {message}"):
        read(weka(call(0, [1]), entry))


@pytest.mark.parametrize(
    ("row", "cause"),
    [("a,5,1,-3", "`think_s`"), ("a,,1,3", "`input_tokens`"), ("Total,5,1,0", "looks like")],
)
def test_a_bad_row_is_refused_with_its_line(row, cause):
    with pytest.raises(InputError, match=rf"log\.csv, line 3: {cause}"):
        read(table(f"session_id,input_tokens,output_tokens,think_s\na,5,1,0\n{row}\n"))


def test_nesting_that_is_too_deep_to_parse_is_refused_with_its_place():
    table('{"block_size": 16,\n"requests": [' + '{"requests":[' * 5000, "weka.json")
    with pytest.raises(InputError, match=f"levels of JSON at line 2, column {14 + 13 * 49}"):
        read("weka.json")


def test_weka_needs_only_times_and_lengths():
    calls = [{"t": t, "in": 20, "out": 5} for t in (0, 3)]
    file = read(table(json.dumps({"requests": calls}), "bare.json"))
    assert (file.format, file.log.pause_ns.tolist()) == ("WEKA", [0, 3e9])


TIMED = "session_id,timestamp,input_tokens,output_tokens,think_s\n"


@pytest.mark.parametrize("rows", ["a,9,30,5,7\na,1,20,5,\n", "a,1,20,5,\na,,30,5,7\n"])
def test_times_put_stated_pauses_in_order_if_every_call_has_one(cli, rows):
    log = read(table(TIMED + rows)).log
    assert (log.input_tokens.tolist(), log.pause_ns.tolist()) == ([20, 30], [0, 7e9])
    assert "1 session of 2 calls" in cli("arrivals", "log.csv").out


@pytest.mark.parametrize("time", ["2026-01-01 10:00:00", "5", ""])
def test_arrivals_refuses_a_negative_pause(cli, time):
    result = cli("arrivals", table(f"{TIMED}a,{time},20,5,0\na,{time},30,5,-7\n"))
    assert result.status == 2 and "log.csv, line 3: `think_s` is a negative pause" in result.err


def test_arrivals_says_why_a_log_is_good_only_as_arrivals(cli):
    rows = "a,2026-01-01 10:00:00,20,5,0\na,2026-01-01 10:00:08,30,5,\n"
    result = cli("arrivals", table(TIMED + rows))
    assert result.status == 0 and "2 requests over 8 s" in result.out
    assert "cannot be read as sessions. log.csv, line 3" in " ".join(result.err.split())


def test_a_negative_delay_leaves_a_log_good_as_arrivals(cli):
    rows = "a,2026-01-01 10:00:00,20,5,0\na,2026-01-01 10:00:08,30,5,-1\n"
    result = cli("arrivals", table(TIMED.replace("think_s", "delay") + rows))
    assert result.status == 0 and "negative pause" in " ".join(result.err.split())


def lines(*rows):
    return table("".join(json.dumps(LENGTHS | row) + "\n" for row in rows), "log.jsonl")


LENGTHS = {"session_id": "a", "prompt_tokens": 32, "completion_tokens": 5}


def test_long_ids_are_not_merged_by_a_gap():
    ids = [2**60, 2**60 + 1, None]
    assert read(lines(*({"session_id": own, "think_s": 0} for own in ids[:2]))).log.sessions == 2
    with pytest.raises(InputError, match=r"line 1: `session_id` .* up to 15 digits"):
        read(lines(*({"session_id": own, "think_s": 0} for own in ids)))


def test_end_times_are_taken_off_the_gaps():
    at = "2026-01-01T10:00:{:02}Z".format
    file = read(lines(*({"startTime": at(start), "endTime": at(start + 8)} for start in (10, 0))))
    assert file.log.pause_ns.tolist() == [0, 2e9]
    with pytest.raises(InputError, match=r"line 1: `endtime` .* no earlier than"):
        read(lines({"startTime": at(9), "endTime": at(1)}))


@pytest.mark.parametrize(("name", "pause_s"), [("wait_ms", 1.5), ("wait", 1500), ("delay", 1500)])
def test_a_named_column_is_in_the_unit_of_its_name(name, pause_s):
    log = read(lines({name: 0}, {name: 1500}), columns={"think_s": name}).log
    assert log.pause_ns[1] == pause_s * 1e9


@pytest.mark.parametrize("column", ["turn", "step"])
def test_without_times_turns_give_the_order_or_falling_prompts_a_warning(column):
    file = read(lines(*({column: n, "prompt_tokens": 10 * n, "think_s": 1} for n in (3, 1, 2))))
    is_sorted = file.log.input_tokens.tolist() == [10, 20, 30]
    assert is_sorted == (column == "turn") != any("file's order" in t for t in file.read_warnings)


def test_each_session_of_a_log_has_hashes_of_its_own_once_their_size_is_known():
    calls = [("a", [1, 2]), ("b", [1, 3]), ("a", [4, 2]), ("b", [1, 5])]
    name = lines(*({"session_id": own, "hash_ids": ids, "think_s": 0} for own, ids in calls))
    assert read(name, hash_block_tokens=16).log.hashes.prefixes.tolist() == [0, 1, 2, 3, 0, 1, 0, 2]
    assert "unless you set `hash_block_tokens`" in read(name).read_warnings[0]


def test_a_folder_tells_of_repeated_names_and_of_what_it_leaves_out():
    Path("days/later").mkdir(parents=True)
    for name in ("1.csv", "2.csv", "README.md"):
        table(TIMED + "a,1,20,5,0\n", f"days/{name}")
    text = " ".join(read("days").read_warnings)
    assert "1 sessions whose name is in an earlier file" in text and "1, such as 'later'" in text


def test_the_keys_of_generated_sessions_may_stand_under_generated():
    nested = {"generated": {"turns": 3, "think_s": 2}, "count": 4}
    assert SessionSettings.model_validate(nested) == SessionSettings(turns=3, think_s=2, count=4)
