"""The raw rounds of SGLang's profiler: one timed batch on each line."""

from collections.abc import Sequence
from pathlib import Path
from typing import Self

import numpy as np
import pandas as pd
from pydantic import model_validator

from dspark_sim.errors import InputError
from dspark_sim.files.json_records import Foreign, Record
from dspark_sim.limits import MOST_IMPORTED_BATCH_SIZES, MOST_IMPORTED_SIZES
from dspark_sim.profiles.exchange.sglang import (
    MS_PER_S,
    AdditiveTable,
    Fields,
    SpsTable,
    StepsPerSecond,
)
from dspark_sim.profiles.rising import Axis, Errors, fit_rising
from dspark_sim.schema import Count, invalid

_NOISE = 0.02  # a fall in time that is smaller than this is not worth a caveat


class Round(Foreign):
    batch_size_per_rank: Count
    batch_tokens: Count
    steps_per_sec: StepsPerSecond

    @model_validator(mode="after")
    def _check(self) -> Self:
        if self.batch_tokens < self.batch_size_per_rank:
            cause = "is below `batch_size_per_rank`, but each request has an anchor. Correct it."
            raise invalid(cause, "batch_tokens")
        return self


def rounds_fields(path: Path, records: Sequence[Record]) -> Fields:
    """Repeats count by their median. Tokens and requests part only where each varied alone."""
    rounds = [record.validate(Round) for record in records]
    timed = pd.DataFrame(
        [(r.batch_size_per_rank, r.batch_tokens, MS_PER_S / r.steps_per_sec) for r in rounds],
        columns=["requests", "tokens", "ms"],
    )
    cells = timed.groupby(["requests", "tokens"], as_index=False).median()
    is_grid = cells["requests"].duplicated().any()
    too_many = cells["requests"].nunique() > MOST_IMPORTED_BATCH_SIZES
    if is_grid and (too_many or len(cells) > MOST_IMPORTED_SIZES):
        raise InputError(
            f"{path}: is over the limit of {MOST_IMPORTED_BATCH_SIZES} "
            f"batch sizes or {MOST_IMPORTED_SIZES:,} shapes. Keep fewer."
        )
    fields = _additive(path, cells) if is_grid else _by_tokens(timed)
    fields["provenance"]["source"] = f"{len(rounds):,} rounds of SGLang's profiler"
    return fields


def _by_tokens(timed: pd.DataFrame) -> Fields:
    ms = timed.groupby("tokens")["ms"].median()
    rates = (MS_PER_S / ms).tolist()
    table = SpsTable(sample_batch_tokens=ms.index.tolist(), sample_steps_per_sec=rates)
    fields = table.profile_fields()
    fields["provenance"]["kind"] = "measured"
    return fields


def _additive(path: Path, cells: pd.DataFrame) -> Fields:
    """SGLang's own fit rounds tokens to multiples of 64, which hides what small batches cost."""
    requests, tokens, ms = (cells[column].to_numpy() for column in cells)
    request_knots, token_knots = np.unique(requests).tolist(), _doublings(tokens.tolist())
    (theta, alpha), _ = fit_rising(ms, [Axis(token_knots, tokens), Axis(request_knots, requests)])
    fitted = np.interp(tokens, token_knots, theta) + np.interp(requests, request_knots, alpha)
    bias = float(fitted.min())
    table = {
        "bias_seconds": bias / MS_PER_S,
        "bs_probes": request_knots,
        "alpha_seconds": (alpha / MS_PER_S).tolist(),
        "m_probes": token_knots,
        "theta_seconds": ((np.maximum(theta, bias / 1000) - bias) / MS_PER_S).tolist(),
    }
    fields = Record(table, f"{path}, as a table").validate(AdditiveTable).profile_fields()

    errors, provenance = Errors.between(fitted, ms), fields["provenance"]
    provenance |= {"kind": "measured", "details": {"fit_error": errors._asdict()}}
    provenance["caveats"].append(
        f"Rising curves by tokens and by requests were fitted to the {len(ms):,} timed shapes, and "
        f"miss them by a median {errors.median:.1%} and at most {errors.worst:.1%}."
    )
    falls = (np.diff(requests) == 0) & (ms[1:] < (1 - _NOISE) * ms[:-1])
    if places := [f"{tokens[at]} to {tokens[at + 1]}" for at in np.flatnonzero(falls)]:
        provenance["caveats"].append(
            f"The rounds get cheaper with more tokens ({', '.join(places[:5])}), and the fitted "
            "curve does not follow them. Profile again with more repeats."
        )
    return fields


def _doublings(tokens: list[int]) -> list[int]:
    """Timed sizes, each at least twice the last: closer knots would follow the noise."""
    first, *middle, last = sorted(set(tokens))
    knots = [first]
    for size in middle:
        if size >= 2 * knots[-1] and 1.25 * size <= last:
            knots.append(size)
    return [*knots, last]
