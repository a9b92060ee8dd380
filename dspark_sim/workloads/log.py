"""Requests as a file recorded them."""

from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

NS_PER_S = 10**9


@dataclass(frozen=True, eq=False)
class BlockHashes:
    prefixes: NDArray[np.int32]  # one per block: equal numbers mean equal prompts up to there
    first: NDArray[np.int64]  # by request: where its blocks start in `prefixes`
    block_tokens: int

    def prefixes_of(
        self, rows: NDArray[np.int64], chunks: NDArray[np.int32], chunk_tokens: int
    ) -> NDArray[np.int32]:
        """The prefix that ends each of the rows' first `chunks`, one row after another."""
        blocks = chunk_tokens // self.block_tokens
        last_blocks = (positions_within(chunks) + 1) * blocks - 1
        return np.asarray(self.prefixes[np.repeat(self.first[rows], chunks) + last_blocks])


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
