"""Which requests begin alike, in the segments that a prefix cache works in."""

import math
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from dspark_sim.errors import InputError
from dspark_sim.limits import MAX_SEGMENTS
from dspark_sim.workloads.log import BlockHashes
from dspark_sim.workloads.sessions import Calls, GeneratedSessions, SessionLog
from dspark_sim.workloads.traffic import Traffic, Workload


class Texts(NamedTuple):
    """Each segment of a request has a number: equal numbers mean equal text up to its end.

    It is the segment's entry in `prefixes`, plus the request's offset once past the common
    segments. So the calls of a session, and the uses of a recorded one, can share their entries.
    """

    segment_tokens: int
    prefixes: NDArray[np.int32]
    distinct: int  # above every number
    first_segment: NDArray[Any]  # these three are by request
    segments: NDArray[Any]  # of its prompt and output
    prefix_offset: NDArray[Any] | int = 0
    common_segments: int = 0


def texts_of(
    workload: Workload, traffic: Traffic, block_size: int, with_next_token: bool
) -> Texts | None:
    """None if nothing says what the prompts hold.

    A segment is the least that is both whole hashed blocks and whole KV blocks. If it is one KV
    block, `with_next_token` makes two equal only where the token after them is.
    """
    source, calls = workload.sessions or workload.arrivals, traffic.calls
    hashes = getattr(source, "hashes", None)
    size = math.lcm(hashes.block_tokens, block_size) if hashes else block_size
    with_next_token &= size == block_size
    segments = traffic.full_tokens // size
    if calls and isinstance(source, GeneratedSessions):
        longest = np.zeros(calls.session[-1] + 1, np.int64)
        np.maximum.at(longest, calls.session, segments)
        common = max(0, source.system_tokens - with_next_token) // size
        own, prefixes = longest - common, np.arange(longest.max(), dtype=np.int32)
        offsets, distinct = np.cumsum(own) - own, _within_limit(common + int(own.sum()))
        return Texts(
            size, prefixes, distinct, 0 * segments, segments, offsets[calls.session], common
        )
    if calls and isinstance(source, SessionLog):
        return _of_recorded(source, calls, size, with_next_token)
    if hashes is None:
        return None
    _within_limit(int(segments.sum()))
    prefixes = hashes.prefixes_of(traffic.log_rows, segments, size, with_next_token)
    distinct = int(prefixes.max(initial=-1)) + 1
    return Texts(size, prefixes, distinct, np.cumsum(segments) - segments, segments)


def _of_recorded(log: SessionLog, calls: Calls, size: int, with_next_token: bool) -> Texts:
    """Each use of a session has numbers of its own."""
    segments = (log.input_tokens + log.output_tokens) // size
    sources = np.searchsorted(log.bounds, calls.rows[calls.waits_for < 0], side="right") - 1
    first, distinct = np.zeros(len(log), np.int64), np.zeros(len(log.bounds) - 1, np.int64)
    parts, entries = [], 0
    for source in np.unique(sources).tolist():
        rows = slice(*log.bounds[source : source + 2])
        first[rows] = entries + np.cumsum(segments[rows]) - segments[rows]
        entries = _within_limit(entries + int(segments[rows].sum()))
        if log.hashes:
            own = _from_hashes(log.hashes, rows, segments[rows], size, with_next_token)
        else:
            shared = np.maximum(0, log.shared_tokens[rows] - with_next_token) // size
            own = _from_shared_segments(shared, segments[rows])
        parts.append(own)
        distinct[source] = own.max(initial=-1) + 1
    by_use = distinct[sources]
    offsets, total = (np.cumsum(by_use) - by_use)[calls.session], _within_limit(int(by_use.sum()))
    return Texts(
        size, np.concatenate(parts), total, first[calls.rows], segments[calls.rows], offsets
    )


def _from_hashes(
    hashes: BlockHashes, rows: slice, segments: NDArray[Any], size: int, with_next_token: bool
) -> NDArray[np.int32]:
    first, blocks = hashes.first[rows], hashes.blocks[rows]
    prefixes = hashes.prefixes[first[0] : first[-1] + blocks[-1]]
    own = BlockHashes(
        prefixes, first - first[0], blocks, hashes.is_continued[rows], hashes.block_tokens
    )
    return own.prefixes_of(np.arange(len(first)), segments, size, with_next_token)


def _from_shared_segments(shared: NDArray[Any], segments: NDArray[Any]) -> NDArray[np.int32]:
    """Each call begins with that many segments of the one before."""
    texts, used = [np.zeros(0, np.int32)], 0
    for kept, count in zip(shared.tolist(), segments.tolist(), strict=True):
        new = np.arange(used, used + count - kept, dtype=np.int32)
        texts.append(np.concatenate([texts[-1][:kept], new]))
        used += len(new)
    return np.concatenate(texts)


def _within_limit(segments: int) -> int:
    if segments > MAX_SEGMENTS:
        raise InputError(
            f"the prefix cache would follow over {MAX_SEGMENTS:,} blocks, which is the limit. "
            "Raise `engine.block_size`, or send fewer sessions or requests."
        )
    return segments
