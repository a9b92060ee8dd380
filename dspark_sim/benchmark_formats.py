"""The names and units under which benchmark tools state a run, and vLLM's names for them."""

import re
from collections.abc import Callable, Iterator, Mapping
from pathlib import Path
from typing import Any, NamedTuple

from dspark_sim.errors import InputError
from dspark_sim.files.json import Record
from dspark_sim.files.pasted import plain_lines

RATES = "spec_decode_per_position_acceptance_rates"
Fields = dict[str, Any]


class Name(NamedTuple):
    ours: str
    theirs: str  # alternatives, separated by spaces. The first that is there counts.
    convert: Callable[[float], float] | None = None


def _ms(seconds: float) -> float:
    return round(1000 * seconds, 9)


def _ms_per_token(tok_s: float) -> float:
    return 1000 / tok_s if tok_s else 0


# vLLM's and SGLang's results. Settings may also be a sweep's columns, or vLLM's --metadata.
_ENGINES = (
    Name("model_id", "model_path"),
    Name("spec_decode_acceptance_length", "accept_length"),
    Name("mean_e2el_ms", "mean_e2e_latency_ms"),
    Name("kv_tokens", "max_total_num_tokens"),
    Name("max_num_seqs", "max_running_requests"),
    Name("max_num_batched_tokens", "chunked_prefill_size", lambda tokens: max(0, tokens)),
    Name("method", "speculative_config.method speculative_algorithm"),
    Name("k", "speculative_config.num_speculative_tokens num_speculative_tokens"),
)
_GUIDELLM = (
    Name("model_id", "config.backend.model worker.backend_model"),
    Name("completed", "metrics.request_totals.successful request_totals.successful"),
    Name("failed", "metrics.request_totals.errored request_totals.errored"),
    Name("unfinished", "metrics.request_totals.incomplete request_totals.incomplete"),
    Name("input_tokens", "metrics.prompt_token_count.successful.mean"),
    Name("output_tokens", "metrics.output_token_count.successful.mean"),
    Name("output_throughput", "metrics.output_tokens_per_second.successful.mean"),
    Name("mean_ttft_ms", "metrics.time_to_first_token_ms.successful.mean"),
    # Its `time_per_output_token_ms` includes the wait for the first token.
    Name("mean_tpot_ms", "metrics.inter_token_latency_ms.successful.mean"),
    Name("strategy", "config.strategy.type_ args.strategy.type_"),
    Name("request_rate", "config.strategy.rate args.strategy.rate"),
    Name("max_concurrency", "config.strategy.streams args.strategy.streams"),
    Name("max_concurrency", "config.strategy.max_concurrency args.strategy.max_concurrency"),
    Name("rampup_duration", "config.strategy.rampup_duration"),
)
_INFERENCEX = (
    Name("model_id", "model"),
    Name("backend", "framework"),
    Name("method", "spec_decoding spec_method"),
    Name("max_concurrency", "conc"),
    Name("input_tokens", "isl"),
    Name("output_tokens", "osl"),
    Name("gpus", "num_gpus num_decode_gpu tp decode_tp"),
    Name("output_tput_per_gpu", "metrics.output_tput_per_gpu"),
    Name("mean_ttft_ms", "mean_ttft metrics.mean_ttft", _ms),
    Name("mean_tpot_ms", "mean_tpot metrics.mean_tpot", _ms),
    Name("mean_tpot_ms", "mean_intvty metrics.mean_intvty", _ms_per_token),
    Name("median_tpot_ms", "median_tpot metrics.median_tpot", _ms),
    Name("median_tpot_ms", "median_intvty metrics.median_intvty", _ms_per_token),
)
_INFERENCEX_RANGE_RATIO = 0.8  # its launch scripts draw lengths from this share of `isl` and `osl`

# Each is told by keys that only it has, and may add values that its files leave unsaid.
_FORMATS: tuple[tuple[set[str], tuple[Name, ...], Fields], ...] = (
    ({"config.strategy.type_"}, _GUIDELLM, {}),
    ({"args.strategy.type_"}, _GUIDELLM, {}),
    ({"conc", "isl"}, _INFERENCEX, {"random_range_ratio": _INFERENCEX_RANGE_RATIO}),
    (set(), _ENGINES, {}),
)
OTHER_NAMES = {key for _, names, _ in _FORMATS for name in names for key in name.theirs.split()}
_GUIDELLM_LOADS: dict[str, Fields] = {
    "synchronous": {"max_concurrency": 1},
    "concurrent": {},
    "throughput": {"request_rate": "inf"},
    "constant": {"burstiness": "inf"},
    "poisson": {},
}

# The tables that vLLM and SGLang print. Both state the load above a table, or at its top.
_LOAD_LABELS = {
    "Backend": "backend",
    "Traffic request rate": "request_rate",
    "Request rate configured (RPS)": "request_rate",
    "Traffic ramp-up strategy": "ramp_up_strategy",
    "Burstiness factor": "burstiness",
    "Maximum request concurrency": "max_concurrency",
    "Max request concurrency": "max_concurrency",
}
_LABELS = _LOAD_LABELS | {
    "Successful requests": "completed",
    "Failed requests": "failed",
    "Benchmark duration (s)": "duration",
    "Total input tokens": "total_input_tokens",
    "Total generated tokens": "total_output_tokens",
    "Output token throughput (tok/s)": "output_throughput",
    "Mean TTFT (ms)": "mean_ttft_ms",
    "Mean TPOT (ms)": "mean_tpot_ms",
    "Median TPOT (ms)": "median_tpot_ms",
    "Mean E2EL (ms)": "mean_e2el_ms",
    "Mean E2E Latency (ms)": "mean_e2el_ms",
    "Accept length": "spec_decode_acceptance_length",
    "Acceptance length": "spec_decode_acceptance_length",
    "Drafts": "spec_decode_num_drafts",
    "Draft tokens": "spec_decode_draft_tokens",
    "Verified tokens": "spec_decode_verified_tokens",
}
_TITLE = "Serving Benchmark Result"
# Both first print their arguments as `Namespace(...)`. These two show that prompts were cached.
_ARGUMENT = re.compile(r"\b(dataset[_-]name|random[_-]prefix[_-]len)[= ]'?([\w-]+)")
_PRINTED = re.compile(
    rf"(?P<title>{_TITLE})|(?P<end>={{30}}$)|(?P<heading>Per-position \w+)|"
    rf"\b(?P<label>{'|'.join(map(re.escape, _LABELS))}|Position \d{{1,3}}) ?:[ |*]*"
    r"(?P<value>not set|[^ |*`]*)"
)


def is_printed(text: str) -> bool:
    return re.search(r"Serving\sBenchmark\sResult|Successful\srequests\s?:", text) is not None


def has_printed_title(text: str) -> bool:
    """On a line of its own, as it cannot be in JSON."""
    return re.search(rf"^=+ {_TITLE}", text, re.MULTILINE) is not None


def printed_records(text: str, path: Path) -> list[Record]:
    """A record for each table, whatever other output lies around them."""
    tables: list[tuple[int, Fields]] = []
    above: Fields = {}
    table: Fields | None = None
    heading = ""
    for number, line in enumerate(plain_lines(text), start=1):
        above |= {name: number_in(value) for name, value in _ARGUMENT.findall(line)}
        for found in _PRINTED.finditer(line):
            label = found["label"]
            key = _LABELS.get(label, label)
            is_load = label in _LOAD_LABELS
            if table and found["end"]:
                table["is_cut_short"] = False
            if table and (
                found["end"]
                or (key == "completed" and key in table)
                or (is_load and "total_output_tokens" in table)
            ):
                table = None
            if found["title"] or (table is None and key == "completed"):
                table, above, heading = above | {"is_cut_short": True}, {}, ""
                tables.append((number, table))
            heading = found["heading"] or heading
            if not label or (label not in _LABELS and heading != "Per-position acceptance"):
                continue
            value = None if found["value"] in ("not set", "None") else number_in(found["value"])
            if table is not None:
                table[key] = value
            elif is_load:
                above[key] = value
    return [_printed_record(fields, f"{path}, line {line}") for line, fields in tables]


def _printed_record(fields: Fields, place: str) -> Record:
    percents = [value for key, value in fields.items() if key.startswith("Position")]
    if any(not isinstance(fields.get(f"Position {n}"), float) for n in range(len(percents))):
        raise InputError(f"{place}: a `Position` is missing, or is not a number. Paste it again.")
    if percents:
        fields[RATES] = [round(percent / 100, 9) for percent in percents]
    if not {"request_rate", "max_concurrency"} & set(fields):
        fields["request_rate"] = "unprinted"
    return Record(fields, place)


def in_our_names(record: Record) -> Iterator[Record]:
    """Its runs, with our names beside their own, and nested keys as dotted paths."""
    data, place = record
    if isinstance(runs := data.get("benchmarks") or data.get("data"), list) and runs:
        for number, run in enumerate(runs, start=1):
            own = run if isinstance(run, dict) else {}
            yield from in_our_names(Record(own, f"{place}, benchmark {number}"))
        return
    fields = dict(_flat(data))
    for key in [key for key in fields if key.startswith("server_info.")]:
        fields.setdefault(re.sub(r"^server_info\.(server_args\.)?", "", key), fields[key])
    for marks, names, defaults in _FORMATS:
        if marks <= fields.keys():
            fields = defaults | fields | _renamed(fields, names)
    if "config.strategy.type_" in fields or "args.strategy.type_" in fields:
        if (load := _GUIDELLM_LOADS.get(strategy := str(fields.get("strategy")))) is None:
            raise InputError(f"{place}: the strategy '{strategy:.40}' is not read. Leave it out.")
        if strategy in ("constant", "poisson") and "request_rate" not in fields:
            raise InputError(f"{place}: its strategy has no `rate`. Add it.")
        fields |= load
    yield Record(fields, place)


def number_in(value: Any) -> Any:
    """Text as a number, if it is one."""
    try:
        return float(value) if isinstance(value, str) else value
    except ValueError:
        return value


def _renamed(fields: Fields, names: tuple[Name, ...]) -> Fields:
    found: Fields = {}
    for ours, theirs, convert in names:
        for key in theirs.split():
            if fields.get(ours) is None and (value := fields.get(key)) is not None:
                if convert and isinstance(number := number_in(value), int | float):
                    value = convert(number) if abs(number) < 1e15 else number
                found.setdefault(ours, value)
    return found


def _flat(data: Mapping[str, Any], prefix: str = "") -> Iterator[tuple[str, Any]]:
    for key, value in data.items():
        name = prefix + key.lstrip("-").replace("-", "_")
        if name == "speculative_config" and isinstance(value, str):  # JSON, or Python's spelling
            value = dict(re.findall(r"""(\w{1,64})["']\s*:\s*["']?([^"',}]*)""", value))
        if isinstance(value, dict) and value:
            yield from _flat(value, f"{name}.")
        else:
            yield name, value
