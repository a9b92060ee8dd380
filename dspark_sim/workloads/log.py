"""Requests as a file recorded them."""

from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

NS_PER_S = 10**9


@dataclass(frozen=True, eq=False)
class BlockHashes:
    prefixes: NDArray[np.int32]  # one per block: equal numbers mean equal text up to there
    first: NDArray[np.int64]  # by request: where its blocks start in `prefixes`
    blocks: NDArray[Any]  # by request: those of its prompt, and any of its output
    is_continued: NDArray[np.bool_]  # by request: it has output hashes, so a later turn repeats it
    block_tokens: int

    def prefixes_of(
        self,
        rows: NDArray[np.int64],
        segments: NDArray[Any],
        segment_tokens: int,
        with_next_token: bool = False,
    ) -> NDArray[np.int32]:
        """A number for each of the rows' first `segments`, one row after another.

        Numbers are equal where the text is, up to the segment's end or to the token after it.
        Blocks with different hashes are taken to differ in their first token.
        """
        block = (positions_within(segments) + 1) * (segment_tokens // self.block_tokens)
        block -= not with_next_token
        row = np.repeat(rows, segments)
        is_hashed = block < self.blocks[row]
        numbers = self.prefixes.max(initial=-1) + np.cumsum(~is_hashed)  # equal to no other
        numbers[is_hashed] = self.prefixes[(self.first[row] + block)[is_hashed]]
        if with_next_token:  # the tail of a turn starts the block that the next turn has there
            tails = np.flatnonzero((block == self.blocks[row]) & self.is_continued[row])
            following = self._following()[self.prefixes[(self.first[row] + block)[tails] - 1]]
            numbers[tails] = np.where(following < 0, numbers[tails], following)
        return np.asarray(numbers, np.int32)

    def _following(self) -> NDArray[np.int32]:
        """By prefix: one that extends it by a block, or -1."""
        following = np.full(self.prefixes.max(initial=-1) + 1, -1, dtype=np.int32)
        inner = np.maximum(self.blocks - 1, 0)
        places = np.repeat(self.first, inner) + positions_within(inner)
        following[self.prefixes[places]] = self.prefixes[places + 1]
        return following


@dataclass(frozen=True, eq=False)
class RequestLog:
    """In order of arrival."""

    time_ns: NDArray[np.int64] | None  # from 0; None if the file has only lengths
    input_tokens: NDArray[np.int32]
    output_tokens: NDArray[np.int32]
    hashes: BlockHashes | None = None
    bucket_ns: NDArray[np.int64] | None = None  # [requests, 2]: if only this span of each is known

    def __len__(self) -> int:
        return len(self.input_tokens)

    def duration_s(self, requests: int | None = None) -> float:
        """From the first arrival to the last, or to the last of the first `requests`."""
        return 0.0 if self.time_ns is None else float(self.time_ns[:requests][-1] / NS_PER_S)


def positions_within(sizes: NDArray[Any]) -> NDArray[np.int64]:
    """0, 1, ... within each of consecutive groups of these sizes."""
    return np.asarray(np.arange(sizes.sum()) - np.repeat(np.cumsum(sizes) - sizes, sizes))
