"""Survival from what vLLM reports: Prometheus counters, log lines or a benchmark's result."""

import math
import re
from collections import Counter
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from dspark_sim.benchmark_results import BenchRun, ServerInfo
from dspark_sim.errors import InputError
from dspark_sim.files.disk import read_text
from dspark_sim.files.json import looks_like_json, parse_records
from dspark_sim.traces.survival import check_survival

_SAMPLE = re.compile(
    r"\s*vllm[:_]spec_decode_num_(?P<counter>drafts|(draft|verified|accepted)_tokens(_per_pos)?)"
    r"(_total)?(\{(?P<labels>.*)\})?\s+(?P<value>\S+)"
)
_LABEL = re.compile(r'\b(\w+)\s*=\s*"((?:[^"\\]|\\.)*)"')
_LOG_MARK = "SpecDecoding metrics"
_ABOUT_SPECULATION = re.compile(r"SpecDecoding|spec_decode_num")
_LOGGED_RATES = re.compile(r"Per-position acceptance rate:(.*?),\s*Avg", re.IGNORECASE)
_FEW_ROUNDS = 2500  # below this, a survival's standard error can exceed 0.01


@dataclass(frozen=True)
class ReportedAcceptance:
    """Holds `survival`, or else `accept_len` alone."""

    source: str
    survival: list[float] | None = None
    accept_len: float | None = None
    model: str | None = None
    rounds: float | None = None
    verified_drafts: float | None = None
    gamma: int | None = None  # behind `accept_len`, where the file states it

    def caveats(self) -> list[str]:
        if not (self.survival and self.rounds):
            return []
        caveats = []
        share = (self.verified_drafts or math.inf) / (self.rounds * len(self.survival))
        if share < 0.99:
            caveats.append(
                f"The engine verified only {share:.0%} of its blocks' drafts, and its totals count "
                "the rest as not accepted, so this survival is too low. Measure again at a fixed "
                "draft length without adaptive verification, or use `trace import`."
            )
        if self.rounds < _FEW_ROUNDS:
            caveats.append(
                f"The figures rest on {self.rounds:,.0f} rounds, so each survival is uncertain by "
                f"about {1 / math.sqrt(self.rounds):.2f} (95%)."
            )
        return caveats


def read_reported(path: Path) -> ReportedAcceptance:
    text = read_text(path)
    lines = {
        f"{path}, line {number}": " ".join(line.split())  # pasted text has other kinds of space
        for number, line in enumerate(text.split("\n"), start=1)
        if _ABOUT_SPECULATION.search(line)
    }
    if any(_LOG_MARK in line for line in lines.values()):
        return _from_log(path, lines)
    if any(map(_SAMPLE.match, lines.values())):
        return _from_prometheus(path, lines)
    if looks_like_json(text) or path.suffix.lower() in (".json", ".jsonl"):
        return _from_bench(path, text)
    raise InputError(
        f"{path}: holds no speculative decoding figures. Give vLLM's /metrics text, a log with "
        f"'{_LOG_MARK}' lines, or a result of vLLM's or SGLang's benchmark, from a server that "
        "speculates. For an accepted length from elsewhere, use --accept-len and --gamma."
    )


def _from_prometheus(path: Path, lines: dict[str, str]) -> ReportedAcceptance:
    """Sums over engines."""
    totals: Counter[tuple[str, int]] = Counter()
    series, models = set(), set()
    for place, line in lines.items():
        if not (sample := _SAMPLE.match(line)):
            continue
        labels = dict(_LABEL.findall(sample["labels"] or ""))
        if (key := (sample["counter"], *sorted(labels.items()))) in series:
            raise InputError(f"{place}: repeats an earlier counter. Keep only the last scrape.")
        series.add(key)
        models.add(labels.get("model_name"))
        position = int(_number(labels.get("position", "0"), place))
        totals[sample["counter"], position] += round(_number(sample["value"], place))
    if len(models) > 1:
        names = ", ".join(sorted(map(str, models)))
        raise InputError(f"{path}: counts several models ({names}). Keep the lines of one.")
    if not (rounds := totals["drafts", 0]):
        raise InputError(
            f"{path}: `vllm:spec_decode_num_drafts_total` is 0 or missing. Send the server some "
            "requests, then save /metrics again."
        )
    positions = sorted(at for counter, at in totals if counter == "accepted_tokens_per_pos")
    accepted = [totals["accepted_tokens_per_pos", at] for at in positions]
    total = totals.get(("accepted_tokens", 0))
    source, model = f"vLLM's Prometheus counters in {path.name}", models.pop()
    if not positions and total is not None:
        return ReportedAcceptance(source, accept_len=1 + total / rounds, model=model)
    has_gap = not positions or positions != list(range(len(positions)))
    if has_gap or not math.isclose(sum(accepted), total or sum(accepted), rel_tol=0.002):
        raise InputError(
            f"{path}: `vllm:spec_decode_num_accepted_tokens_per_pos_total` lacks a position, or "
            "does not add up to the accepted tokens. Save the whole of /metrics."
        )
    survival = [count / rounds for count in accepted]
    check_survival(survival, f"{path}: accepted tokens per draft")
    verified = totals["verified_tokens", 0] or totals["draft_tokens", 0]
    return ReportedAcceptance(source, survival, None, model, rounds, verified)


def _from_log(path: Path, lines: dict[str, str]) -> ReportedAcceptance:
    """Each line covers one interval."""
    intervals = {}
    for place, line in lines.items():
        if _LOG_MARK not in line:
            continue
        if not (listed := _LOGGED_RATES.search(line)):
            raise InputError(f"{place}: its per-position rates are cut short. Remove the line.")
        count = {name: int(n) for name, n in re.findall(r"\b(\w+): (\d{1,18}) tokens\b(?!/)", line)}
        if count.get("Drafted") == 0:
            continue
        rates = [_number(rate, place) for rate in listed[1].split(",")]
        # Drafted / positions would count too few rounds when some drafted less than a block.
        rounds = count.get("Drafted", 0) / len(rates)
        if sum(rates) >= 0.1 * len(rates) and "Accepted" in count:
            rounds = count["Accepted"] / sum(rates)
        verified = count.get("Verified", count.get("Drafted"))
        intervals[place] = ReportedAcceptance(place, rates, None, None, rounds, verified)
    return _pooled(path, intervals, f"vLLM's log in {path.name}")


def _from_bench(path: Path, text: str) -> ReportedAcceptance:
    runs = {}
    for record in parse_records(text, path):
        place, run = record.place, record.validate(BenchRun)
        server = run.server_info or ServerInfo()
        survival = run.spec_decode_per_position_acceptance_rates
        if not (survival or run.spec_decode_acceptance_length):
            raise InputError(
                f"{place}: has no `spec_decode_per_position_acceptance_rates` or accepted length. "
                "Give a benchmark of a server that speculates; for an engine's dump of rounds, "
                "use `trace import`."
            )
        runs[place] = ReportedAcceptance(
            f"the benchmark result {path.name}",
            survival or None,
            None if survival else run.spec_decode_acceptance_length,
            run.model_id or server.model_path,
            run.spec_decode_num_drafts,
            run.spec_decode_verified_tokens or run.spec_decode_draft_tokens,
            server.drafts,
        )
    first, *others = runs.values()
    return _pooled(path, runs, first.source) if first.survival or others else first


def _pooled(path: Path, parts: dict[str, ReportedAcceptance], source: str) -> ReportedAcceptance:
    """The mean survival of several intervals or runs, weighted by their rounds."""
    if not parts:
        raise InputError(f"{path}: nothing was drafted. Send the server some requests first.")
    first = next(iter(parts.values()))
    for place, part in parts.items():
        if not part.survival or (len(parts) > 1 and not part.rounds):
            raise InputError(f"{place}: lacks the counts to be pooled with the rest. Keep one run.")
        if (len(part.survival), part.model) != (len(first.survival or ()), first.model):
            raise InputError(
                f"{place}: has another model or number of drafts than the first. Keep the figures "
                "of one configuration."
            )
        check_survival(part.survival, f"{place}: the per-position rate")
    weights = [part.rounds or 1 for part in parts.values()]
    survival = np.average([part.survival or [] for part in parts.values()], 0, weights)
    rounds = sum(part.rounds or 0 for part in parts.values())
    verified = sum(part.verified_drafts or math.inf for part in parts.values())
    return ReportedAcceptance(
        source, survival.round(12).tolist(), None, first.model, rounds, verified
    )


def _number(text: str, place: str) -> float:
    try:
        value = float(text)
    except ValueError:
        value = math.nan
    if not 0 <= value < math.inf:
        raise InputError(f"{place}: '{text.strip():.40}' is not a number from 0 up. Correct it.")
    return value
