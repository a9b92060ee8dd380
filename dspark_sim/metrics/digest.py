"""A digest of all that a run gave, from which the place where two runs part can be found.

Requests are hashed in the order in which they left, and a checkpoint is the hash so far. Baselines
store digests, so what is hashed, and how, must stay as it is.
"""

import base64
import hashlib
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from dspark_sim.metrics.service import Flags
from dspark_sim.sim.cluster import Records
from dspark_sim.sim.state import NONE

DIGEST_PATTERN = r"\d{1,12}:[0-9a-f]{16}:([A-Za-z0-9+/]{2})*"

_FIELDS = (
    *("due_ns", "sent_ns", "queue_ns", "first_token_ns", "longest_gap_ns", "finish_ns"),
    *("input_tokens", "output_tokens", "generated", "cached_tokens", "host_tokens"),
    *("preemptions", "session", "rank", "request_class", "rejected", "queue_full", "timed_out"),
)
_COUNTS = ("output_tokens", "rounds", "round_output_tokens", "verified_tokens", "rejected_drafts")
_MAX_CHECKPOINTS = 64
_CHECKPOINT_CHARACTERS = 2  # they only locate: the hash of the whole decides


class Departure(NamedTuple):
    request: int  # among the measured, in the order of sending; NONE if it is not measured
    finish_ns: int


class Parting(NamedTuple):
    """The first `same` requests to leave are equal, and one of the next `within` is not."""

    same: int
    within: int  # 0 if no request of this run differs
    last_same: Departure | None
    next: Departure | None
    requests_before: int  # of the other run


@dataclass(frozen=True)
class Digest:
    text: str  # the number of requests, the hash of the whole, and the checkpoints
    edges: dict[int, Departure]  # the first and last of each stretch, by place in the order

    def parting_from(self, other: str) -> Parting | None:
        if other == self.text:
            return None
        (count, ours), (other_count, theirs) = _checkpoints(self.text), _checkpoints(other)
        shared = sorted(ours.keys() & theirs.keys())
        end = next((place for place in shared if ours[place] != theirs[place]), None)
        same = max((place for place in shared if end is None or place < end), default=0)
        within = (end or count) - same
        return Parting(same, within, self.edges.get(same - 1), self.edges.get(same), other_count)


def digest_of(records: Records, measured: slice | Flags) -> Digest:
    """It covers the warm-up too, but no request that was still under way at the end."""
    finish_ns = records.requests["finish_ns"]
    end_ns = finish_ns[measured].max(initial=records.window_ns[1])
    left = np.flatnonzero((finish_ns != NONE) & (finish_ns <= end_ns))
    order = left[np.argsort(finish_ns[left], kind="stable")]
    labels = np.full(len(finish_ns), NONE)
    labels[measured] = np.arange(len(labels[measured]))
    running, checkpoints, edges, start = hashlib.sha256(), "", {}, 0
    for end in _stretch_ends(len(order)):
        numbers = order[start:end]
        requests = records.requests[numbers]
        rows = np.column_stack([numbers, *(requests[field] for field in _FIELDS)])
        running.update(rows.astype("<i8").tobytes())
        checkpoints += base64.b64encode(running.digest()).decode()[:_CHECKPOINT_CHARACTERS]
        for place in (start, end - 1):
            edges[place] = Departure(int(labels[order[place]]), int(finish_ns[order[place]]))
        start = end
    counts = [f"{records.window_counts[name]:.10g}" for name in _COUNTS]
    running.update(" ".join([*map(str, records.window_ns), *counts]).encode())
    return Digest(f"{len(order)}:{running.hexdigest()[:16]}:{checkpoints}", edges)


def _stretch_ends(requests: int) -> list[int]:
    """A stretch is a power of two, so that runs of different lengths share checkpoints."""
    stretch = 1 << (max(0, requests - 1) // _MAX_CHECKPOINTS).bit_length()
    return [min(start + stretch, requests) for start in range(0, requests, stretch)]


def _checkpoints(text: str) -> tuple[int, dict[int, str]]:
    """The number of requests, and each checkpoint by the number that it covers."""
    count, _, joined = text.split(":")
    size, ends = _CHECKPOINT_CHARACTERS, _stretch_ends(int(count))
    return int(count), {end: joined[size * i : size * (i + 1)] for i, end in enumerate(ends)}
