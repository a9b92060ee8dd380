"""Acceptance as engines report it: in their metrics, their logs or a benchmark's result."""

import math
import re
from bisect import bisect_right
from collections import Counter, defaultdict
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, replace
from itertools import accumulate, pairwise
from pathlib import Path

import numpy as np

from dspark_sim.benchmark_results import fixed_drafts, holds_benchmarks, parse_benchmarks
from dspark_sim.errors import InputError
from dspark_sim.files.disk import read_text
from dspark_sim.files.pasted import plain_lines
from dspark_sim.limits import MAX_GAMMA
from dspark_sim.traces.survival import check_survival, survival_from_length

_SAMPLE = re.compile(
    r"(vllm[:_]spec_decode_num_(?P<counter>drafts|(draft|verified|accepted)_tokens(_per_pos)?)"
    r"(_total)?|sglang[:_]spec_(?P<gauge>\w+))(\{(?P<labels>.*)\})? (?P<value>\S+)"
)
_LABEL = re.compile(r'\b(\w+)\s*=\s*"((?:[^"\\]|\\.)*)"')
_FEW_ROUNDS = 2500  # below this, a survival's standard error can exceed 0.01
_TREE = (
    "The engine verified a tree of drafts, and a trace is one chain of the same depth, which would "
    "accept fewer. Measure again with --speculative-eagle-topk 1."
)

# The fields of each log, as they read in lower case without spaces, so that a line may be wrapped
# anywhere. A field named `start` begins an entry, and so does one that is repeated.
_NUMBER = r"([-+]?[\d.]+|nan|inf)"
_LIST = r"((?:[\d.,]|-(?=\d))*+)"
_VLLM_LOG = {
    "start": r"specdecodingmetrics:()|(?=meanacceptancelength:)",
    "length": f"meanacceptancelength:{_NUMBER}",
    "accepted": f"accepted:{_NUMBER}(?![\\d.]*tokens/)",
    "drafted": f"drafted:{_NUMBER}(?![\\d.]*tokens/)",
    "verified": f"verified:{_NUMBER}(?![\\d.]*tokens/)",
    "rates": f"per-positionacceptancerate:{_LIST}",
}
_LLAMA_LOG = {
    "start": r"draftacceptance(?:rate)?=()",
    "accepted": rf"\({_NUMBER}accepted",
    "drafted": rf"/{_NUMBER}generated",
    "length": f"mean(?:acceptancelength|len)={_NUMBER}",
    "rates": rf"(?:acceptancerateperposition|accperpos)=\({_LIST}",
}
_LLAMA_TOTALS = {
    "start": r"statistics([\w-]{1,40}):",
    "rounds": f"#gendrafts={_NUMBER}",
    "survived": f"#accdrafts={_NUMBER}",
    "drafted": f"#gentokens={_NUMBER}",
    "accepted": f"#acctokens={_NUMBER}",
}
_SGLANG_LOG = {
    "start": r"(?:decode|prefill)batch[,.]()",
    "requests": f"#running-req:{_NUMBER}",
    "length": f"acceptlen:{_NUMBER}",
    "rate": f"acceptrate:{_NUMBER}",
    "cap": f"caplen:{_NUMBER}",
}
_REST_OF_NUMBER = re.compile(r"[\d.]+(,|\)|%|tokens|accepted|generated)")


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
    weight: float | None = None  # in proportion to its rounds, where those are not counted
    notes: tuple[str, ...] = ()

    def describe(self) -> str:
        drafts = len(self.survival or ()) or self.gamma
        figures = [f"accepted length {self.accept_len or 1 + sum(self.survival or ()):.2f}"]
        figures += [f"of {drafts} drafts"] if drafts else []
        figures += [f"over {self.rounds:,.0f} rounds"] if self.rounds else []
        return ", ".join(figures)

    def caveats(self) -> list[str]:
        caveats = list(self.notes)
        if not (self.rounds and (gamma := len(self.survival or ()) or self.gamma)):
            return caveats
        if (drafts := (self.verified_drafts or math.inf) / self.rounds) < 0.99 * gamma:
            caveats.append(
                f"The engine verified only {100 * drafts / gamma:.3g}% of the positions, "
                f"{drafts:.1f} drafts a round on average, and its totals count the rest as not "
                "accepted, so this survival is too low. Measure again at a fixed draft length "
                "without adaptive verification, or use `trace import`."
            )
        if self.rounds < _FEW_ROUNDS:
            caveats.append(
                f"The figures rest on {self.rounds:,.0f} rounds, so each survival is uncertain by "
                f"about {1 / math.sqrt(self.rounds):.2f} (95%)."
            )
        return caveats


def read_reported(path: Path, gamma: int | None = None) -> ReportedAcceptance:
    """`gamma` is what the user says, for a file that does not settle it."""
    text = read_text(path)
    lines = plain_lines(text)
    log = _Log(path, lines)
    has_benchmarks = holds_benchmarks(text, path)
    if has_benchmarks and re.search(r"Acceptance length:|spec_decode_per_position", text):
        return _from_benchmarks(path, text)  # a run's totals, rather than a log pasted beside them
    found = (
        _from_rounds(log, _VLLM_LOG, "vLLM", gamma)
        or _from_metrics(path, lines)
        or _from_llama(log, gamma)
        or _from_sglang_log(log, gamma)
    )
    if not (found or has_benchmarks):
        raise InputError(
            f"{path}: holds no speculative decoding figures. Give the log of vLLM, SGLang or "
            "llama.cpp, the /metrics text of vLLM or SGLang, or a benchmark's result, from a "
            "server that speculates. For an accepted length from elsewhere, use --accept-len and "
            "--gamma."
        )
    return found or _from_benchmarks(path, text)


def _trimmed(sign: str) -> str:
    return (
        f"The engine trimmed its drafts ({sign}), so the accepted length is only a lower bound, "
        "and the drafter is better than this trace. Measure again with every draft verified."
    )


class _Log:
    def __init__(self, path: Path, lines: list[str]) -> None:
        pieces = [line.replace(" ", "").lower() for line in lines]
        for index, (line, following) in enumerate(pairwise(pieces)):
            ends_in_number = line[-1:].isdigit() and following[:1] not in (",", ".")
            if not following or (ends_in_number and following[0].isdigit()):
                pieces[index] += "" if _REST_OF_NUMBER.match(following) else ";"
        self.path, self.text = path, "".join(pieces)
        self._ends = list(accumulate(map(len, pieces)))

    def entries(self, fields: Mapping[str, str]) -> Iterator[tuple[str, dict[str, str]]]:
        """Each with its place."""
        matches = [
            (found.start(), name != "start", name, found[1] or "")
            for name, pattern in fields.items()
            for found in re.finditer(pattern, self.text)
        ]
        place, entry = "", dict[str, str]()
        for offset, _, name, value in sorted(matches):
            if entry and (name == "start" or name in entry):
                yield place, entry
                entry = {}
            if not entry:
                place = f"{self.path}, line {bisect_right(self._ends, offset) + 1}"
            entry[name] = value
        if entry:
            yield place, entry


def _from_rounds(
    log: _Log, fields: Mapping[str, str], engine: str, gamma: int | None
) -> ReportedAcceptance | None:
    """Each entry counts the drafts of one interval, or of one request."""
    entries = [
        (place, entry)
        for place, entry in log.entries(fields)
        if {"rates", "length"} & entry.keys() or {"start", "accepted", "drafted"} <= entry.keys()
    ]
    if not entries:
        return None
    has_rates = any("rates" in entry for _, entry in entries)
    parts = [
        part for place, entry in entries if (part := _of_entry(place, entry, has_rates, gamma))
    ]
    return _pooled(log.path, parts, f"{engine}'s log in {log.path.name}", gamma)


def _of_entry(
    place: str, entry: dict[str, str], has_rates: bool, gamma: int | None
) -> ReportedAcceptance | None:
    accepted, drafted, verified, length = (
        _number(entry[name], place) if name in entry else None
        for name in ("accepted", "drafted", "verified", "length")
    )
    if drafted == 0:
        return None
    rates = [_number(rate, place) for rate in entry.get("rates", "").split(",") if rate]
    rounding = 0.0005 * len(rates)
    if has_rates and (not rates or 1 + sum(rates) < (length or 0) - rounding - 0.006):
        raise InputError(f"{place}: its per-position rates are cut short. Remove the line.")
    gained = sum(rates) if rates else (length or 1) - 1
    rounds = accepted / gained if accepted and gained else None
    # Where every round had a whole block, that gives the rounds more exactly than rounded rates.
    positions = len(rates) or (round(drafted / rounds) if drafted and rounds else gamma)
    if drafted and positions:
        tolerance = (rounding or 0.005) + 1e-9
        if not rounds or abs((accepted or 0) * positions / drafted - gained) <= tolerance:
            rounds = drafted / positions
    if not (rates or length):
        if not rounds:
            raise InputError(
                f"{place}: counts accepted drafts, but not rounds. Give --gamma, the drafts of a "
                "round."
            )
        length = 1 + (accepted or 0) / rounds
    if verified is None:
        verified = drafted
    return ReportedAcceptance(
        place, rates or None, None if rates else length, None, rounds, verified
    )


def _from_llama(log: _Log, gamma: int | None) -> ReportedAcceptance | None:
    """Rates by position, or else the last totals, which run from the server's start."""
    last = {
        entry["start"]: (place, entry)
        for place, entry in log.entries(_LLAMA_TOTALS)
        if entry.keys() == _LLAMA_TOTALS.keys() and entry["rounds"] != "0"
    }
    if not last or re.search(_LLAMA_LOG["rates"], log.text):
        return _from_rounds(log, _LLAMA_LOG, "llama.cpp", gamma)
    if len(last) > 1:
        raise InputError(
            f"{log.path}: counts several drafters ({', '.join(last)}). Keep the lines of one."
        )
    [(place, entry)] = last.values()
    rounds, survived, drafted, accepted = (
        _number(entry[name], place) for name in ("rounds", "survived", "drafted", "accepted")
    )
    if not (survived <= min(rounds, accepted) and accepted <= drafted <= MAX_GAMMA * rounds > 0):
        raise InputError(f"{place}: its counts contradict each other. Paste it again.")
    gamma = _gamma_of(drafted / rounds, gamma) or 1
    gamma = max(gamma, math.ceil(accepted / survived) if survived else 1)
    later = (
        survival_from_length(accepted / survived, gamma - 1, place)
        if gamma > 1 and survived
        else []
    )
    survival = [survived / rounds * rate for rate in [1, *later, *[0] * (gamma - 1 - len(later))]]
    note = "Only the first draft's survival was counted. Later ones share one conditional rate."
    source = f"llama.cpp's log in {log.path.name}"
    return ReportedAcceptance(source, survival, None, None, rounds, drafted, notes=(note,))


def _gamma_of(drafts_per_round: float, given: int | None) -> int | None:
    """Where lengths varied, the longest is not known, and the user's word counts."""
    if not 0 < drafts_per_round <= MAX_GAMMA:
        return None
    least = max(1, math.ceil(0.99 * drafts_per_round - 1e-9))
    return max(least, given or 0) if drafts_per_round < 0.99 * least or given else least


def _from_sglang_log(log: _Log, gamma: int | None) -> ReportedAcceptance | None:
    entries = [(place, entry) for place, entry in log.entries(_SGLANG_LOG) if "length" in entry]
    if not entries:
        return None
    figures = [
        (place, {name: _number(text, place) for name, text in entry.items() if name != "start"})
        for place, entry in entries
    ]
    notes = []
    if any("cap" in own for _, own in figures):
        notes.append(_trimmed("the log has `cap len`"))
    elif re.search(r"speculative_dspark_sps_table_path['\"]?[=:]['\"]", log.text):
        notes.append(_trimmed("`speculative_dspark_sps_table_path` is set"))

    # The rate is (length − 1) / drafts, or in earlier versions length / (drafts + 1).
    rated = np.array([(own["length"], own["rate"]) for _, own in figures if "rate" in own])
    choices = [
        drafts
        for drafts in range(1, MAX_GAMMA + 1)
        for slots, bonus in ((drafts, 1), (drafts + 1, 0))
        if len(rated)
        and np.abs((rated[:, 0] - bonus) / slots - rated[:, 1]).max() <= 0.00501 + 0.005 / slots
    ]
    if stated := re.search(r"speculative_num_draft_tokens['\"]?[=:](\d{1,2})(?!\d)", log.text):
        choices = (
            [int(stated[1]) - 1] if int(stated[1]) - 1 in choices or not len(rated) else choices
        )
    if len(choices := sorted(set(choices))) > 1 and gamma not in choices:
        raise InputError(
            f"{log.path}: its `accept rate` fits {' or '.join(map(str, choices[:4]))} drafts a "
            "round. Say which with --gamma."
        )
    if len(rated) and not choices:
        notes.append(
            "No one number of drafts explains every `accept rate`. If it varied, the accepted "
            "length is too low for the longest."
        )
    drafts = choices[0] if len(choices) == 1 else None
    steps = re.search(r"speculative_num_steps['\"]?[=:](\d{1,2})(?!\d)", log.text)
    if steps and re.search(r"speculative_eagle_topk['\"]?[=:]([2-9]|1\d)", log.text):
        drafts = int(steps[1])
        notes.append(_TREE)
    parts = [
        ReportedAcceptance(
            place, accept_len=own["length"], gamma=drafts, weight=own.get("requests")
        )
        for place, own in figures
        if own.get("requests") != 0 and own["length"]
    ]
    pooled = _pooled(log.path, parts, f"SGLang's log in {log.path.name}")
    return replace(pooled, notes=(*notes, *pooled.notes))


def _from_metrics(path: Path, lines: list[str]) -> ReportedAcceptance | None:
    """Prometheus text. vLLM's counters add up over engines, and SGLang's gauges are averaged."""
    totals: Counter[tuple[str, int]] = Counter()
    gauges = defaultdict(list)
    series, models = set(), set()
    for number, line in enumerate(lines, start=1):
        if not (sample := _SAMPLE.match(line)):
            continue
        place, labels = f"{path}, line {number}", dict(_LABEL.findall(sample["labels"] or ""))
        if (key := (sample["counter"], sample["gauge"], *sorted(labels.items()))) in series:
            raise InputError(f"{place}: repeats an earlier counter. Keep only the last scrape.")
        series.add(key)
        models.add(labels.get("model_name"))
        value = _number(sample["value"], place)
        if sample["counter"]:
            position = int(_number(labels.get("position", "0"), place))
            totals[sample["counter"], position] += round(value)
        elif value:  # an idle rank reports 0
            gauges[sample["gauge"]].append(value)
    if not series:
        return None
    if len(models) > 1:
        names = ", ".join(sorted(map(str, models)))
        raise InputError(f"{path}: counts several models ({names}). Keep the lines of one.")
    found = _from_counters(path, totals) if totals else _from_gauges(path, gauges)
    return replace(found, model=models.pop())


def _from_gauges(path: Path, gauges: Mapping[str, list[float]]) -> ReportedAcceptance:
    mean = {name: sum(values) / len(values) for name, values in gauges.items()}
    if "accept_length" not in mean:
        raise InputError(
            f"{path}: `sglang:spec_accept_length` is 0 or missing. Save /metrics again, while the "
            "server is decoding."
        )
    notes = [
        "SGLang's gauge covers only the last interval of its log, some 40 steps. For a whole run, "
        "give the log."
    ]
    if "cap_length" in mean:
        notes.append(_trimmed("`sglang:spec_cap_length` is set"))
    drafts = round(mean.get("num_draft_tokens", 1)) - 1
    if 1 < mean.get("num_steps", 0) < drafts:  # a tree is only as deep as its steps
        drafts = round(mean["num_steps"])
        notes.append(_TREE)
    return ReportedAcceptance(
        f"SGLang's Prometheus gauges in {path.name}",
        accept_len=mean["accept_length"],
        gamma=drafts if drafts > 0 else None,
        notes=tuple(notes),
    )


def _from_counters(path: Path, totals: Counter[tuple[str, int]]) -> ReportedAcceptance:
    if not (rounds := totals["drafts", 0]):
        raise InputError(
            f"{path}: `vllm:spec_decode_num_drafts_total` is 0 or missing. Send the server some "
            "requests, then save /metrics again."
        )
    positions = sorted(at for counter, at in totals if counter == "accepted_tokens_per_pos")
    accepted = [totals["accepted_tokens_per_pos", at] for at in positions]
    total = totals.get(("accepted_tokens", 0))
    source = f"vLLM's Prometheus counters in {path.name}"
    verified = totals["verified_tokens", 0] or totals["draft_tokens", 0]
    if not positions and total is not None:
        gamma = _gamma_of(totals["draft_tokens", 0] / rounds, None)
        return ReportedAcceptance(source, None, 1 + total / rounds, None, rounds, verified, gamma)
    has_gap = not positions or positions != list(range(len(positions)))
    if has_gap or not math.isclose(sum(accepted), total or sum(accepted), rel_tol=0.002):
        raise InputError(
            f"{path}: `vllm:spec_decode_num_accepted_tokens_per_pos_total` lacks a position, or "
            "does not add up to the accepted tokens. Save the whole of /metrics."
        )
    survival = [count / rounds for count in accepted]
    check_survival(survival, f"{path}: accepted tokens per draft")
    return ReportedAcceptance(source, survival, None, None, rounds, verified)


def _from_benchmarks(path: Path, text: str) -> ReportedAcceptance:
    runs, parts, notes = parse_benchmarks(text, path), [], []
    for place, run in runs.items():
        survival, length = (
            run.spec_decode_per_position_acceptance_rates,
            run.spec_decode_acceptance_length,
        )
        if not (survival or length):
            continue
        if survival and run.is_cut_short and 1 + sum(survival) < (length or 0) - 0.02:
            raise InputError(f"{place}: its per-position rates are cut short. Paste all of it.")
        if run.trimmed_by:
            notes.append(_trimmed(f"`{run.trimmed_by}` is set"))
        if run.setting("speculative_eagle_topk") not in (None, 1):
            notes.append(_TREE)
        if run.setting("speculative_adaptive"):
            notes.append(_trimmed("`speculative_adaptive` is set"))
        parts.append(
            ReportedAcceptance(
                place,
                survival or None,
                None if survival else length,
                run.model_id,
                run.spec_decode_num_drafts,
                run.spec_decode_verified_tokens or run.spec_decode_draft_tokens,
                None if survival else run.k,
                (run.total_output_tokens or 0) / (length or 1),
            )
        )
    if not parts:
        raise InputError(
            f"{next(iter(runs))}: has no `spec_decode_per_position_acceptance_rates` or accepted "
            "length. Give a benchmark of a server that speculates; for an engine's dump of "
            "rounds, use `trace import`."
        )
    if len(parts) < len(runs):
        notes.append(f"Only {len(parts)} of the {len(runs)} runs speculate. The rest are left out.")
    pooled = _pooled(path, parts, f"the benchmark result {path.name}")
    return replace(pooled, notes=(*dict.fromkeys(notes), *pooled.notes))


def _pooled(
    path: Path, parts: list[ReportedAcceptance], source: str, gamma: int | None = None
) -> ReportedAcceptance:
    """The mean of several intervals or runs, weighted by their rounds. A source is their place."""
    if not parts:
        raise InputError(f"{path}: nothing was drafted. Send the server some requests first.")
    kinds = [(len(part.survival or ()), part.gamma, part.model) for part in parts]
    for part, kind in zip(parts, kinds, strict=True):
        if kind != kinds[0]:
            raise InputError(
                f"{part.source}: has another model or number of drafts than the first. Keep the "
                "figures of one configuration."
            )
        if part.survival:
            check_survival(part.survival, f"{part.source}: the per-position rate")
    counted = [part.rounds or 0 for part in parts]
    weights = counted if all(counted) else [part.weight or 0 for part in parts]
    pooled = replace(parts[0], source=source, rounds=sum(counted) if all(counted) else None)
    if not all(weights):
        weights = [1] * len(parts)
        note = "Some figures come without their counts, so all were given the same weight."
        pooled = replace(pooled, notes=(note,) * (len(parts) > 1))
    verified = sum(part.verified_drafts or math.inf for part in parts)
    drafts = verified / pooled.rounds if pooled.rounds else math.inf
    mean = np.average([part.survival or part.accept_len or 0 for part in parts], 0, weights)
    pooled = replace(pooled, verified_drafts=verified)
    if not pooled.survival:
        gamma = pooled.gamma or _gamma_of(drafts, gamma)
        return replace(pooled, accept_len=round(float(mean), 12), gamma=gamma)
    survival = mean.round(12).tolist()
    return replace(pooled, survival=survival[: fixed_drafts(survival, min(drafts, len(survival)))])


def _number(text: str, place: str) -> float:
    try:
        value = float(text)
    except ValueError:
        value = math.nan
    if not 0 <= value < 1e18:
        raise InputError(f"{place}: '{text.strip():.40}' is not a number from 0 up. Correct it.")
    return value
