"""What a serving command needs to know beyond a scenario: checkpoints, architecture and GPU."""

import os
import re
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass
from typing import Any

from dspark_sim.errors import InputError
from dspark_sim.profiles.estimate.architecture import Architecture
from dspark_sim.profiles.estimate.catalogue import catalogue, find_model
from dspark_sim.sim.presets import FLASH_ATTENTION_2_GPUS, GATED_DELTA_MODELS
from dspark_sim.sim.scenario import Scenario

MODEL, DRAFTER = "MODEL", "DRAFTER_PATH"  # placeholders

_HUB_NAME = re.compile(r"\w[\w.-]*/\w[\w.-]*(?<!\.json)")
_OWNERS = {"Qwen": "Qwen", "DeepSeek": "deepseek-ai"}  # of models outside the catalogue
_RELEASED_TARGET, _RELEASED_DRAFTS = re.compile(r"Qwen/Qwen3-(4|8|14)B(-FP8|-AWQ)?"), 7

# Searched for in names, whatever their case. A known architecture comes first.
_NO_GATED_DELTA = r"qwen[23]|llama|deepseek|gemma|gpt-oss|glm|minimax-m2|kimi-k2|nemotron|smollm"
_NO_MTP_HEAD = r"qwen3-\d|llama|smollm"
_SM90_OR_SM100 = r"\b(g?h[128]00|h20|g?b[123]00)(\b|_)"


@dataclass(frozen=True)
class ServingOptions:
    """What the user states. The rest is taken from the provenance of the profile and the trace."""

    model: str | None = None
    drafter: str | None = None
    gated_delta: bool = False


@dataclass(frozen=True)
class Served:
    """None stands for what is unknown."""

    model: str
    drafter: str | None  # None if it needs no path
    is_eagle3: bool
    is_greedy: bool
    has_gated_delta: bool | None
    is_sm90_or_sm100: bool | None
    ep: int
    kv_is_fp8: bool
    memory_fraction: float | None
    names: str  # all that the model is called
    notes: tuple[str, ...]  # what the user must fill in or check

    def is_named(self, pattern: str) -> bool:
        return _has(pattern, self.names)


def served_by(scenario: Scenario, options: ServingOptions) -> Served:
    origin, trace = scenario.profile.provenance, scenario.trace.provenance
    stated = origin.details.get("deployment")
    deployment: Mapping[str, Any] = stated if isinstance(stated, dict) else {}
    hardware, notes = origin.hardware or "", []
    names = f"{options.model or ''} {origin.model or ''}"

    model = options.model or _hub_name(origin.model or "")
    if model is None:
        notes.append(f"Replace {MODEL} with the model's name or folder, or give --model.")
    if weights := deployment.get("weights"):
        notes.append(f"The checkpoint must hold {weights} weights, as the profile assumes.")
    gated_delta = _first_match(names, {GATED_DELTA_MODELS: True, _NO_GATED_DELTA: False})
    lacks_mtp = _has(_NO_MTP_HEAD, names)
    if architecture := _architecture(model, origin.model):
        gated_delta = any(layers.kind == "linear" for layers in architecture.attention)
        lacks_mtp = not architecture.mtp_layers
    drafter, drafter_notes = _drafter(scenario, options, model, names, lacks_mtp)
    about_drafter = drafter if options.drafter else f"{drafter} {trace.source}"

    ep = re.search(r"\bEP(\d{1,4})\b", f"EP{deployment.get('ep')} {hardware}")
    fraction = deployment.get("memory_fraction")
    return Served(
        model=model or MODEL,
        drafter=drafter,
        is_eagle3=_has(r"eagle-?3", about_drafter or ""),
        is_greedy=trace.details.get("temperature") == 0,
        has_gated_delta=options.gated_delta or gated_delta,
        is_sm90_or_sm100=_first_match(
            hardware, {FLASH_ATTENTION_2_GPUS: False, _SM90_OR_SM100: True}
        ),
        ep=int(ep[1]) if ep else 1,
        kv_is_fp8=deployment.get("kv") == "fp8",
        memory_fraction=fraction if isinstance(fraction, float) else None,
        names=names,
        notes=(*notes, *drafter_notes),
    )


def _hub_name(name: str) -> str | None:
    known = (own for own in catalogue() if name.lower() in (own.lower(), own.split("/")[1].lower()))
    guessed = (f"{owner}/{name}" for start, owner in _OWNERS.items() if name.startswith(start))
    return next((own for own in (*known, name, *guessed) if _HUB_NAME.fullmatch(own)), None)


def _architecture(*references: str | None) -> Architecture | None:
    """That of the first which is in the catalogue or on disk. Nothing is downloaded."""
    for reference in filter(None, references):
        if reference in catalogue() or os.path.exists(reference):  # noqa: PTH110 (as in `locate`)
            with suppress(InputError):
                return find_model(reference).architecture
    return None


def _drafter(
    scenario: Scenario, options: ServingOptions, model: str | None, names: str, lacks_mtp: bool
) -> tuple[str | None, list[str]]:
    if scenario.policy.drafter is None or not scenario.policy.drafter.has_model:
        return None, []
    if options.drafter:
        return (None if options.drafter == model else options.drafter), []
    method, recording = scenario.policy.drafter.method, scenario.trace.provenance.details
    if method == "mtp" and lacks_mtp:
        return None, [
            "This model's checkpoint has no MTP head, so `mtp` will not start with it. "
            "For an EAGLE drafter, give the policy `method: eagle`, and give --drafter."
        ]
    if method == "mtp" or (method == "dspark" and _has("deepseek-v4", names)):
        return None, [
            "The drafter is taken to be in the model's checkpoint. If not, give --drafter."
        ]
    recorded = model and recording.get("target") == model and str(recording.get("drafter"))
    if (
        recorded
        and _HUB_NAME.fullmatch(recorded)
        and (method == "draft_model" or _has(method, recorded))
    ):
        return recorded, []
    size = _RELEASED_TARGET.fullmatch(model or "")
    if size and method == "dspark" and scenario.policy.k <= _RELEASED_DRAFTS:
        path = f"deepseek-ai/dspark_qwen3_{size[1]}b_block{_RELEASED_DRAFTS}"
        return path, [
            "The drafter is the one released for this model. For another, give --drafter."
        ]
    return DRAFTER, [f"Replace {DRAFTER} with the drafter's name or folder, or give --drafter."]


def _has(pattern: str, text: str) -> bool:
    return bool(re.search(pattern, text, re.IGNORECASE))


def _first_match(text: str, answers: Mapping[str, bool]) -> bool | None:
    return next((answer for pattern, answer in answers.items() if _has(pattern, text)), None)
