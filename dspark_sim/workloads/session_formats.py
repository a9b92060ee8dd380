"""The formats of recorded sessions: WEKA, TraceLab, and any log with a session column."""

from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Annotated, Any, NamedTuple, cast

import numpy as np
import pandas as pd
from numpy.typing import NDArray
from pydantic import Field

from dspark_sim.errors import InputError
from dspark_sim.files.dates import NOT_A_TIME, epoch_ns
from dspark_sim.files.json import Foreign, Record, parse_json, read_records
from dspark_sim.files.table import Table, as_numbers, column_name
from dspark_sim.limits import MAX_PAUSE_S, MAX_SUBAGENT_LEVELS, MAX_TOKENS
from dspark_sim.schema import WHOLE
from dspark_sim.workloads.log import NS_PER_S, positions_within
from dspark_sim.workloads.log_file import OUTSIDE_WINDOW, LogFile
from dspark_sim.workloads.log_formats import (
    DELAY,
    NOT_A_CALL,
    PAUSE_COLUMNS,
    SESSION_COLUMNS,
    ReadOptions,
)
from dspark_sim.workloads.log_hashes import chained_hashes
from dspark_sim.workloads.log_reader import read_log
from dspark_sim.workloads.log_times import TimeReader

_DURATIONS = ("duration_s", "latency_s", "elapsed_time", "api_time", "duration_ms", "latency_ms")
_TRACELAB = ("round_index", "prefix_tokens", "timing_events")
_TURNS = ("round_index", "turn", "turn_index")
_SPANS = {"starttime": "endtime", "start_time": "end_time"}
_INPUT_EVENTS = ("user_message", "tool_result")
_UNKNOWN_BLOCKS = "has block hashes, which are not used unless you set `hash_block_tokens`"
_GUESSED_PREFIXES = (
    "so a prompt is taken to begin with the call before it, unless it is shorter. Sessions share "
    "nothing."
)
_UNORDERED = (
    "has {} prompts that are shorter than the one before. Its calls are taken in the file's order, "
    "as not all have a time. If that is wrong, sort them or add a column `turn`."
)
_REPEATED = (
    "has {} sessions whose name is in an earlier file too. They are taken as new ones. If they go "
    "on from there, join the files."
)
_LOST_PAUSES = (
    "has {} skipped rows, whose pauses are left out with them. A session that loses one is too "
    "short, and its load too high. Add such a pause to that of the next call."
)
_OVERLAPS = "has {} calls that began before the one before had ended. They follow it at once."


class NegativePauseError(InputError):
    """The file is at fault, and does not merely lack something that sessions need."""

    column = ""


class SessionPart(NamedTuple):
    """Whole sessions, by call as in `SessionLog`. The last three are for their block hashes."""

    sizes: NDArray[Any]  # by session
    waits_for: NDArray[Any]
    pause_s: NDArray[Any]
    input_tokens: NDArray[Any]
    output_tokens: NDArray[Any]
    shared_tokens: NDArray[Any]
    prefixes: NDArray[Any] | None = None
    blocks: NDArray[Any] | None = None
    is_continued: NDArray[Any] | None = None


@dataclass
class Reading:
    """What the files have shown so far."""

    options: ReadOptions
    rows: int = 0
    formats: set[str] = field(default_factory=set)
    block_tokens: set[int | None] = field(default_factory=set)
    names: set[str] = field(default_factory=set)  # of the sessions in tables
    skipped: Counter[str] = field(default_factory=Counter)
    read_warnings: Counter[str] = field(default_factory=Counter)  # a count takes the place of `{}`


_Seconds = Annotated[float, Field(ge=0, le=MAX_PAUSE_S)]


class _WekaAgent(Foreign):
    t: _Seconds = 0.0
    requests: list[dict[str, Any]]


class _WekaSession(_WekaAgent):
    block_size: Annotated[int, Field(ge=1, le=65_536), WHOLE] = 64


class _WekaCall(Foreign):
    t: _Seconds
    input_tokens: Annotated[int, Field(ge=1, le=MAX_TOKENS, alias="in"), WHOLE]
    out: Annotated[int, Field(ge=0, le=MAX_TOKENS), WHOLE]
    hash_ids: list[Annotated[int, Field(ge=-(2**63), lt=2**63)]] = []
    api_time: _Seconds | None = None
    think_time: _Seconds | None = None
    model: str | None = None


class _Placed(NamedTuple):
    call: _WekaCall
    waits_for: int
    pause_s: float
    end_s: float  # on its session's clock


def read_weka(path: Path, reading: Reading) -> Iterator[SessionPart]:
    if unused := sorted(reading.options.model_fields_set & ReadOptions.model_fields.keys()):
        raise InputError(f"{path}: is in WEKA's format, so `{unused[0]}` has no effect. Remove it.")
    for record in read_records(path):
        top, placed = record.validate(_WekaSession), list[_Placed]()
        _place_calls(record, top, 0.0, -1, 0, placed)
        if not placed:
            raise InputError(f"{record.place}: `requests` holds no call. Remove the session.")
        calls, waits_for, pause_s, _ = zip(*placed, strict=True)
        inputs, outputs = np.array([(call.input_tokens, call.out) for call in calls]).T
        blocks = np.minimum([len(call.hash_ids) for call in calls], inputs // top.block_size)
        ids = [np.array(c.hash_ids[:n], np.int64) for c, n in zip(calls, blocks, strict=True)]
        reading.rows += len(calls)
        reading.formats.add("WEKA")
        reading.block_tokens.add(top.block_size)
        reading.read_warnings += Counter(
            {
                "has {} calls without output. Each is given one token.": int((outputs == 0).sum()),
                "has {} calls with fewer hashes than blocks. The rest match no other prompt.": int(
                    (blocks < inputs // top.block_size).sum()
                ),
                "has {} calls to another model than their session's first. The one profile serves "
                "them all.": sum(call.model != calls[0].model for call in calls),
            }
        )
        yield SessionPart(
            np.array([len(calls)]),
            np.array(waits_for),
            np.array(pause_s),
            inputs,
            np.maximum(outputs, 1),
            0 * inputs,
            pd.factorize(chained_hashes(np.concatenate(ids), blocks))[0].astype(np.int32),
            blocks,
            np.zeros(len(calls), np.bool_),
        )


def _place_calls(
    record: Record,
    agent: _WekaAgent,
    start_s: float,
    before: int,
    level: int,
    placed: list[_Placed],
) -> None:
    """An agent's first call waits for the call `before`, which its parent made last."""
    if level > MAX_SUBAGENT_LEVELS:
        raise InputError(
            f"{record.place}: is over the limit of {MAX_SUBAGENT_LEVELS} levels of sub-agents. "
            "Flatten it."
        )
    clock_s, is_first = None, True
    for number, entry in enumerate(agent.requests):
        inner = Record(entry, f"{record.place}, requests[{number}]")
        is_agent = entry.get("type") == "subagent" or "requests" in entry
        item = inner.validate(_WekaAgent) if is_agent else inner.validate(_WekaCall)
        if clock_s is None:  # a sub-agent's times start again from 0, or go on from its parent's
            clock_s = start_s if item.t < start_s else 0.0
        if isinstance(item, _WekaAgent):
            _place_calls(inner, item, clock_s + item.t, before, level + 1, placed)
            continue
        waits_for = max(before, 0) if placed else -1
        pause_s = max(0.0, clock_s + item.t - placed[waits_for].end_s) if placed else 0.0
        if not is_first and item.think_time is not None:
            pause_s = item.think_time
        before, is_first = len(placed), False
        placed.append(_Placed(item, waits_for, pause_s, clock_s + item.t + (item.api_time or 0)))


def read_table(path: Path, reading: Reading) -> Iterator[SessionPart]:
    columns = reading.options.columns
    named = [column_name(n) for n in (columns.session, columns.think_s, columns.duration_s) if n]
    wanted = [*named, *SESSION_COLUMNS, "chat_id", *PAUSE_COLUMNS, *_DURATIONS, *_TRACELAB]
    wanted += [*_TURNS, *_SPANS, *_SPANS.values()]
    file = read_log(path, reading.options, "optional", "optional", with_cells=wanted)
    log, table = file.log, file.cells
    assert table is not None
    if log.bucket_ns is not None:
        raise table.error(None, "has only totals, and no sessions. Give it as `workload.arrivals`.")
    session = _session_numbers(table, columns.session, reading)
    is_tracelab = all(name in table.cells for name in _TRACELAB)
    turn = _first_of(table, None, _TURNS) if is_tracelab or log.time_ns is None else None
    order = np.lexsort((table.integers(turn, 10**9) if turn else 0 * session, session))
    table, sizes = replace(table, cells=table.cells.iloc[order]), np.bincount(session)
    inputs, outputs, place = (
        log.input_tokens[order],
        log.output_tokens[order],
        positions_within(sizes),
    )

    before, before_in_all = np.roll(inputs, 1), np.roll(inputs + outputs, 1)
    if is_tracelab:
        pause_s = _gaps_s(*_event_times_s(table), place, reading)
        shared = np.min(
            [table.integers("prefix_tokens", MAX_TOKENS), before_in_all, inputs], axis=0
        )
    else:
        pause_s = _pauses_s(table, file, order, place, reading)
        shared = np.select([inputs >= before_in_all, inputs >= before], [before_in_all, before])
        lack = _UNKNOWN_BLOCKS if file.has_hashes else "has no block hashes"
        reading.read_warnings[f"{lack}, {_GUESSED_PREFIXES}"] += log.hashes is None
        if log.time_ns is None and not turn:
            reading.read_warnings[_UNORDERED] += int(((inputs < before) & (place > 0)).sum())
    reading.rows += file.rows
    reading.formats.add(file.format)
    reading.block_tokens.add(log.hashes.block_tokens if log.hashes else None)
    reading.skipped.update(file.skipped)
    reading.read_warnings.update(replace(file, out_of_order=0).warnings(jittered=True))

    part = SessionPart(
        sizes, place - 1, pause_s * (place > 0), inputs, outputs, shared * (place > 0)
    )
    if hashes := log.hashes:
        blocks = hashes.blocks[order]
        own = hashes.prefixes[np.repeat(hashes.first[order], blocks) + positions_within(blocks)]
        prefixes = _numbered_apart(own, np.repeat(session[order], blocks))
        part = part._replace(
            prefixes=prefixes, blocks=blocks, is_continued=hashes.is_continued[order]
        )
    yield part


def _numbered_apart(prefixes: NDArray[Any], session: NDArray[np.int64]) -> NDArray[np.int32]:
    """From 0 in each session. Sessions come one after another."""
    numbers = pd.factorize(session << 32 | prefixes)[0]
    first = np.maximum.accumulate(numbers * (np.diff(session, prepend=-1) > 0))
    return np.asarray(numbers - first, np.int32)


def _first_of(table: Table, named: str | None, usual: Any) -> str | None:
    names = [column_name(named)] if named else usual
    return next((name for name in names if name in table.cells), None)


def _session_numbers(table: Table, named: str | None, reading: Reading) -> NDArray[np.int64]:
    """From 0, in the order of their first calls. A row without a session is one of its own."""
    column = _first_of(table, named, SESSION_COLUMNS)
    if column is None:
        raise table.error(
            None,
            "has no column of sessions. Name one with `columns: {session: ...}` beside `file`, or "
            "give the file as `workload.arrivals`.",
        )
    labels = _labels(table, column)
    if table.cells[column].dtype.kind == "f":  # gaps make integers floats
        rule = "text or a number of up to 15 digits, as long as some rows lack it"
        table.require(~(np.abs(table.cells[column].to_numpy()) >= 2**53), column, rule)
    if sums := [row for row, label in enumerate(labels) if label.casefold() in ("total", "sum")]:
        raise table.error(sums[0], "looks like a row of totals. Remove it, or rename its session.")
    if column == "parent_chat_id" and "chat_id" in table.cells:  # Bailian names the turn before
        roots: dict[str, str] = {}
        for chat, parent in zip(chats := _labels(table, "chat_id"), labels, strict=True):
            roots[chat] = roots.get(parent, chat)
        labels = [roots[chat] for chat in chats]
    reading.read_warnings[_REPEATED] += len(reading.names.intersection(labels))
    reading.names.update(filter(None, labels))
    keys = np.array([label or row for row, label in enumerate(labels)], dtype=object)
    return np.asarray(pd.factorize(keys)[0], np.int64)


def _labels(table: Table, column: str) -> list[str]:
    cells = table.cells[column]
    text = cells.astype(str).where(cells.notna(), "").str.strip()
    return list(text.str.replace(r"^(-?\d+)\.0$", r"\1", regex=True))  # gaps make integers floats


def _pauses_s(
    table: Table, file: LogFile, order: NDArray[Any], place: NDArray[Any], reading: Reading
) -> NDArray[np.float64]:
    """As stated, or else from one call's end to the next one's start."""
    columns = reading.options.columns
    if name := _first_of(table, columns.think_s, PAUSE_COLUMNS):
        if (is_negative := as_numbers(table.cells[name]) < 0).any():
            cause = f"`{name}` is a negative pause. Make it 0 or more."
            error = NegativePauseError(str(table.error(int(is_negative.argmax()), cause)))
            error.column = name
            raise error
        reading.read_warnings[_LOST_PAUSES] += sum(
            count for why, count in file.skipped.items() if why not in (OUTSIDE_WINDOW, NOT_A_CALL)
        )
        return _seconds(table, name, place > 0, in_ms=name == DELAY and not columns.think_s)
    if file.log.time_ns is None:
        raise table.error(
            None,
            "has neither pauses nor times. Name a column with `columns: {think_s: ...}` or "
            "`columns: {time: ...}` beside `file`.",
        )
    start_s = end_s = file.log.time_ns[order] / NS_PER_S
    if name := _first_of(table, columns.duration_s, _DURATIONS):
        end_s = start_s + _seconds(table, name, needed=np.roll(place, -1) > 0)
    elif (start := file.time_column or "") in _SPANS and _SPANS[start] in table.cells:
        times = TimeReader(cast(Any, file.time_unit), reading.options, only_orders=False)
        start_s, end_s = (times.read(table, own) / NS_PER_S for own in (start, _SPANS[start]))
        table.require(end_s >= start_s, _SPANS[start], f"no earlier than `{start}`")
    else:
        reading.read_warnings[
            "does not say how long calls took, so each pause includes the call before it, and the "
            "load is too low. Set `columns.duration_s` or `columns.think_s`."
        ] += 1
    return _gaps_s(start_s, end_s, place, reading)


def _seconds(
    table: Table, name: str, needed: NDArray[Any], in_ms: bool = False
) -> NDArray[np.float64]:
    seconds = as_numbers(table.cells[name]) / (1000 if in_ms or name.endswith("_ms") else 1)
    is_left_out = ~needed & (np.array(_labels(table, name), dtype=object) == "")
    valid = is_left_out | ((seconds >= 0) & (seconds <= MAX_PAUSE_S))
    table.require(valid, name, f"a time from 0 to {MAX_PAUSE_S:,} s")
    return np.where(is_left_out, 0.0, seconds)


def _gaps_s(start_s: Any, end_s: Any, place: Any, reading: Reading) -> NDArray[np.float64]:
    gaps_s = (start_s - np.roll(end_s, 1)) * (place > 0)
    reading.read_warnings[_OVERLAPS] += int((gaps_s < 0).sum())
    return np.asarray(gaps_s.clip(min=0))


def _event_times_s(table: Table) -> tuple[NDArray[np.float64], NDArray[np.float64]]:
    """A TraceLab call lasts from its last input before any output, to its last output."""
    cells = [
        parse_json(cell, str(table.error(row, "`timing_events`")), "Correct the cell.")
        if isinstance(cell, str)
        else cell
        for row, cell in enumerate(table.cells["timing_events"])
    ]
    lists = [list(cell) if isinstance(cell, list | np.ndarray) else [] for cell in cells]
    rule = "a list of events, each with an `event_type` and a `timestamp`"
    are_events = [bool(own) and all(isinstance(event, dict) for event in own) for own in lists]
    table.require(np.array(are_events), "timing_events", rule)
    events, sizes = [event for own in lists for event in own], [len(own) for own in lists]
    starts = np.cumsum(sizes) - sizes
    stamps = pd.Series([ascii(str(event.get("timestamp")))[1:-1] for event in events])
    (time_ns,) = epoch_ns(stamps, ["month-first"])
    table.require(np.logical_and.reduceat(time_ns != NOT_A_TIME, starts), "timing_events", rule)
    time_s = (time_ns // 1000 - time_ns[0] // 1000) / 1e6
    is_input = np.array([event.get("event_type") in _INPUT_EVENTS for event in events])
    first_output_s = np.minimum.reduceat(np.where(is_input, np.inf, time_s), starts)
    is_cause = is_input & (time_s <= np.repeat(first_output_s, sizes))
    start_s = np.maximum.reduceat(np.where(is_cause, time_s, -np.inf), starts)
    start_s = np.where(np.isinf(start_s), first_output_s, start_s)
    end_s = np.maximum.reduceat(np.where(is_input, -np.inf, time_s), starts)
    return start_s, np.maximum(start_s, end_s)
