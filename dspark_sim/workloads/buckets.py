"""Usage exports, whose rows total the requests in a bucket of time."""

from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from dspark_sim.workloads.log import RequestLog, positions_within

Integers = NDArray[np.int64]


class Buckets(NamedTuple):
    """A row's requests are taken to be evenly spaced, and as equal in length as can be."""

    start_ns: Integers
    end_ns: Integers
    requests: Integers
    input_tokens: Integers
    output_tokens: Integers

    def sent_before(self, time_ns: int) -> Integers:
        share = (float(time_ns) - self.start_ns) / (self.end_ns - self.start_ns)
        return np.asarray(np.ceil(np.round(share.clip(0, 1) * self.requests, 6)), np.int64)

    def as_log(self, first: Integers, counts: Integers) -> RequestLog:
        """`counts` requests of each row, from its `first`."""
        row = np.repeat(np.arange(len(counts)), counts)
        place = first[row] + positions_within(counts)
        gaps_ns = (self.end_ns - self.start_ns) / self.requests
        time_ns = self.start_ns[row] + np.rint(place * gaps_ns[row]).astype(np.int64)
        order = np.argsort(time_ns, kind="stable")
        row, place, time_ns = row[order], place[order], time_ns[order]

        def shared_out(totals: Integers) -> NDArray[Any]:
            (each, rest), requests = np.divmod(totals, self.requests), self.requests[row]
            takes_one_more = place * rest[row] % requests + rest[row] >= requests
            return np.asarray(each[row] + takes_one_more, np.int32)

        return RequestLog(
            time_ns - time_ns[0],
            shared_out(self.input_tokens),
            shared_out(self.output_tokens),
            bucket_ns=np.column_stack([self.start_ns, self.end_ns])[row] - time_ns[0],
        )
