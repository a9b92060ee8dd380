"""The experiment that `plan --model …` stands for."""

import os
from collections.abc import Sequence
from dataclasses import asdict, dataclass
from functools import cached_property
from pathlib import Path, PurePath
from typing import Any

import yaml

from dspark_sim.errors import InputError, suggest
from dspark_sim.experiment.inputs import Inputs
from dspark_sim.experiment.settings import Experiment
from dspark_sim.files.bundled import locate
from dspark_sim.files.document import Document
from dspark_sim.files.yaml import KeyPath
from dspark_sim.profiles.estimate.architecture import Checkpoint
from dspark_sim.profiles.estimate.catalogue import find_model
from dspark_sim.studies.planning.cases import Discard
from dspark_sim.studies.planning.trials import counted, gpu_name
from dspark_sim.traces.files import read_trace

# By drafter: the bundled trace that stands in for one's own, its drafts, and whose it is.
_PUBLISHED = {
    "mtp": ("v4-pro-mtp", 3, "MTP on DeepSeek-V4-Pro"),
    "eagle": ("qwen3-4b-eagle3", 7, "EAGLE-3 on Qwen3-4B"),
    "dspark": ("qwen3-4b-dspark", 7, "DSpark on Qwen3-4B"),
}
_BORROWED_ERROR = 0.3  # about how far chat and mathematics lie from the mean in DSpark's trace
_USUAL_DRAFTS = 3
_PATH_KEYS = {"model", "gpu", "file", "trace", "profile", "prefill_profile", "arrivals", "lengths"}
_HEADER = (
    "# The experiment that `dspark-sim plan` ran. Copy it, edit it, and give it to `plan`.\n"
    "# Running the same command again replaces this file.\n"
)


@dataclass(frozen=True)
class Question:
    """Each field is the option of that name."""

    model: str | None = None
    gpu: str | None = None
    tp: str | None = None
    weights: str | None = None
    kv: str | None = None
    engine: str | None = None
    arrivals: str | None = None
    sessions: str | None = None
    concurrency: int | None = None
    host_kv_tokens: int | None = None
    rate: float | None = None
    requests: int | None = None
    input_tokens: int | None = None
    output_tokens: int | None = None
    lengths: str | None = None
    user_tok_s: float | None = None
    ttft_ms: float | None = None
    itl_ms: float | None = None
    e2e_ms: float | None = None
    deadline_s: float | None = None
    attainment: float | None = None
    window_s: float | None = None
    drafter: str | None = None
    trace: str | None = None
    accept_len: float | None = None
    gamma: int | None = None
    disaggregate: bool | None = None

    @property
    def given(self) -> list[str]:
        return [_flag(key) for key, value in asdict(self).items() if value is not None]

    @cached_property
    def checkpoint(self) -> Checkpoint:
        assert self.model is not None
        return find_model(self.model)

    def section(self, *keys: str) -> dict[str, Any]:
        return {key: value for key in keys if (value := getattr(self, key)) is not None}


def open_question(question: Question, overrides: Sequence[str] = ()) -> Inputs:
    _check(question)
    assert question.model and question.gpu
    gpus, prices = _gpus_and_prices(question.gpu)
    tp: Any = question.tp or "auto"
    tp = [int(size) if size.strip().isdecimal() else size.strip() for size in tp.split(",")]
    engine = question.engine or "vllm"
    profile = {"model": question.model, "gpu": gpus, "tp": tp if len(tp) > 1 else tp[0]}
    limits = ("user_tok_s", "ttft_ms", "itl_ms", "e2e_ms", "deadline_s", "attainment", "window_s")
    trace, policies, notes = _drafting(question)
    checkpoint = question.checkpoint  # its caveats are notes too: a terminal shows few warnings
    notes += filter(None, [None if question.weights else checkpoint.weights_caveat])
    notes += filter(None, [checkpoint.layers_caveat])
    is_borrowed = len(policies) > 1 and not (question.trace or question.accept_len is not None)
    plan = {"price_per_gpu_hour": prices, "acceptance_error": is_borrowed and _BORROWED_ERROR}
    name = (
        PurePath(question.model.removesuffix("config.json")).name.removesuffix(".json") or "model"
    )
    data = {
        "version": 1,
        "title": f"Serving {name}"[:80],
        "notes": notes,
        "profile": profile | question.section("weights", "kv", "engine"),
        "trace": trace,
        "workload": _workload(question),
        "measure": _is_batch(question) and "whole-run",
        "engine": {"preset": "sglang" if engine == "sglang" else "vllm"}
        | question.section("host_kv_tokens"),
        "cluster": ({"prefill_replicas": [0, 1]} if question.disaggregate else {})
        | ({"router": "session-affine"} if question.sessions else {}),
        "policies": policies,
        "slo": question.section(*limits),
        "plan": {key: value for key, value in plan.items() if value},
    }
    data = {key: value for key, value in data.items() if value}
    document = Document(data, "plan", overrides=_flags_by_place(data))
    for assignment in overrides:
        document.override(assignment)
    if document.validate(Experiment).plan.find == "replicas":
        document.data["plan"] = {"prune": True} | document.data.get("plan", {})
    return Inputs(name, document, document.validate(Experiment))


def left_out(question: Question) -> list[Discard]:
    """The default drafters that its model cannot have."""
    if question.model is None or question.drafter or question.checkpoint.architecture.mtp_layers:
        return []
    reason = "The model's config has no MTP layer. To assume one, name `mtp` in --drafter."
    return [Discard("mtp", "", "engine", reason)]


def experiment_bytes(inputs: Inputs) -> bytes:
    """With absolute paths, so that it runs from any folder."""

    def placed(key: object, value: Any) -> Any:
        if isinstance(value, dict):
            return {inner: placed(inner, item) for inner, item in value.items()}
        if isinstance(value, list):
            return [placed(key, item) for item in value]
        is_path = key in _PATH_KEYS and isinstance(value, str) and os.path.lexists(value)
        return str(Path(value).absolute()) if is_path else value

    data = placed("", inputs.document.data)
    text = yaml.safe_dump(data, sort_keys=False, default_flow_style=None, allow_unicode=True)
    return (_HEADER + text).encode(errors="backslashreplace")


def _flag(key: str) -> str:
    return f"--{key.replace('_', '-')}"


def _is_batch(question: Question) -> bool:
    return question.arrivals is None and question.rate is None and question.sessions is None


def _check(question: Question) -> None:
    given = set(question.given)
    lengths = {"--input-tokens", "--output-tokens"}
    faults = {
        "give an experiment, or a --model and a --gpu, such as `--model Qwen/Qwen3-32B --gpu "
        "h100=2.5`.": not (question.model and question.gpu),
        "--sessions needs a load. Add --concurrency N or --rate N, which count sessions.": (
            "--sessions" in given and not given & {"--concurrency", "--rate"}
        ),
        "--sessions brings its own calls. Remove --arrivals, --requests and the lengths.": (
            "--sessions" in given and given & {"--arrivals", "--requests", "--lengths", *lengths}
        ),
        "--concurrency is sessions in progress. Add --sessions FILE.": (
            "--concurrency" in given and "--sessions" not in given
        ),
        "no traffic is given. Add --arrivals FILE, --rate N, or for an offline batch --requests "
        "N.": not given & {"--arrivals", "--rate", "--requests", "--sessions"},
        "--arrivals brings its own times and lengths. Remove --rate and the lengths.": (
            "--arrivals" in given and given & {"--rate", "--lengths", *lengths}
        ),
        "--lengths brings its own. Remove --input-tokens and --output-tokens.": (
            "--lengths" in given and given & lengths
        ),
        "the requests have no lengths. Add --input-tokens and --output-tokens, or --lengths "
        "FILE.": not (given & {"--arrivals", "--lengths", "--sessions"} or lengths <= given),
        "no SLO is given. Add a limit, such as `--user-tok-s 40 --ttft-ms 2000`.": not given
        & {"--user-tok-s", "--ttft-ms", "--itl-ms", "--e2e-ms", "--deadline-s"},
        "--deadline-s is for a batch or a log. Replace --rate with --requests.": (
            {"--deadline-s", "--rate"} <= given
        ),
        "--trace and --accept-len both give the acceptance. Remove one.": (
            {"--trace", "--accept-len"} <= given
        ),
        "--gamma is the drafts of an --accept-len. Add that, or remove it.": (
            "--gamma" in given and "--accept-len" not in given
        ),
    }
    if found := [f"plan: {cause}" for cause, applies in faults.items() if applies]:
        raise InputError(found[0])


def _gpus_and_prices(text: str) -> tuple[list[str], dict[str, float]]:
    gpus, prices = list[str](), dict[str, float]()
    for item in text.split(","):
        name, has_price, price = (part.strip() for part in item.partition("="))
        if name.lower() in map(str.lower, gpus):
            raise InputError(f"--gpu: {name} is there twice. Give each GPU once.")
        gpus.append(name)
        try:
            prices |= {gpu_name(name): float(price.removeprefix("$"))} if has_price else {}
        except ValueError:
            cause = f"the price '{price}' is not a number. Write it as {name}=2.5."
            raise InputError(f"--gpu: {cause}") from None
        if not name or (name.isdecimal() and len(name) < 4 and prices):
            cause = f"'{item}' names no GPU. Write h100=2.5,h200=3.2, with points in the prices."
            raise InputError(f"--gpu: {cause}")
    if prices and (unpriced := [name for name in gpus if gpu_name(name) not in prices]):
        raise InputError(f"--gpu: {unpriced[0]} has no price. Give every GPU one, or none.")
    return gpus, prices


def _workload(question: Question) -> dict[str, Any]:
    named = question.section("arrivals", "lengths", "sessions")
    files = {key: {"file": file} for key, file in named.items()}
    batch = (
        {"concurrency": question.requests}
        if _is_batch(question)
        else question.section("concurrency")
    )
    return files | batch | question.section("rate", "requests", "input_tokens", "output_tokens")


def _drafting(question: Question) -> tuple[Any, list[dict[str, Any]], list[str]]:
    """The experiment's trace, its policies, and what is assumed of them."""
    has_mtp = question.checkpoint.architecture.mtp_layers
    drafters = (question.drafter or f"{'mtp' if has_mtp else 'eagle'},dspark").lower().split(",")
    drafters = [name for name in dict.fromkeys(map(str.strip, drafters)) if name != "none"]
    if unknown := [name for name in drafters if name not in _PUBLISHED]:
        near = suggest(unknown[0], ["none", *_PUBLISHED])
        raise InputError(f"--drafter: '{unknown[0]}' is not a kind of drafter. {near}")

    trace: Any = question.trace
    gamma, has_confidence, notes = None, True, []
    if question.trace:
        own = read_trace(locate("trace", question.trace))
        gamma, has_confidence = own.gamma, own.confidence is not None
    elif question.accept_len is not None:
        gamma = question.gamma or _USUAL_DRAFTS
        trace = {"accept_len": question.accept_len, "gamma": gamma}
    if trace is None and drafters:
        whose = " and ".join(_PUBLISHED[name][2] for name in drafters)
        notes.append(
            f"No acceptance was given, so it is that published for {whose}, taken to be up to "
            f"{_BORROWED_ERROR:.0%} off. Give yours with --accept-len or --trace."
        )
    elif gamma and len(drafters) > 1:
        notes.append(f"Every drafter is given the same acceptance, over {counted(gamma, 'draft')}.")
    if separate := [name for name in drafters if name != "mtp" or not has_mtp]:
        notes.append(
            f"It assumes that you have, or will train, a drafter for this model "
            f"({', '.join(separate)}). List those that you have with --drafter."
        )

    policies: list[dict[str, Any]] = [{"type": "none"}]
    for name in drafters:
        published, drafts, _ = _PUBLISHED[name]
        lengths = list(range(1, (gamma or drafts) + 1))
        own_trace = {} if trace else {"trace": published}
        if name == "dspark":
            policies += [{"type": "dspark", **own_trace}] * has_confidence
            policies += [{"name": "dspark-fixed", "type": "fixed", "k": lengths, **own_trace}]
        else:
            policies += [{"name": name, "type": "mtp", "method": name, "k": lengths, **own_trace}]
    return trace or _PUBLISHED[(drafters or ["dspark"])[0]][0], policies, notes


def _flags_by_place(data: dict[str, Any]) -> dict[KeyPath, str]:
    """So that a message names the option and not a file."""
    places: dict[KeyPath, str] = {("plan", "price_per_gpu_hour"): "--gpu"}
    if isinstance(data["trace"], dict):
        places["trace",] = "--accept-len"
    for section in ("profile", "workload", "slo"):
        places |= {(section, key): _flag(key) for key in data[section]}
    places["engine", "host_kv_tokens"] = "--host-kv-tokens"
    is_batch = "sessions" not in data["workload"]
    return places | ({("workload", "concurrency"): "--requests"} if is_batch else {})
