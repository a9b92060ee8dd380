"""SGLang's `--speculative-adaptive`: the draft length follows a moving mean of accepted drafts."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Annotated, Any, Self, TypeVar

import numpy as np
from pydantic import AfterValidator, BeforeValidator, Discriminator, Field, Tag

from dspark_sim.jit import Array, Float64, Int64, Record, inner_kernel, new_records
from dspark_sim.limits import MAX_BATCH_REQUESTS, MAX_GAMMA
from dspark_sim.policies.engines import sglang_batch_sizes
from dspark_sim.policies.policy import DrafterKeys, Kernels, Load, Policy, Rule, StepTotals, Values
from dspark_sim.profiles.drafters import AUTOREGRESSIVE, Drafter
from dspark_sim.schema import Section, Swept, invalid

SLOT_PREFIX = "slots."
_MAX_BATCHES = 2**62

T = TypeVar("T")
_Sweepable = Annotated[
    Annotated[T, Tag("<one>")] | Annotated[Swept[T], Tag("<many>")],
    Discriminator(lambda value: "<one>" if np.isscalar(value) or value is None else "<many>"),
]


class EmaSlot(Section):
    """SGLang's adaptive settings for a range of batch sizes, under its names."""

    candidate_steps: Annotated[list[Annotated[int, Field(ge=0, le=MAX_GAMMA)]], Field(min_length=1)]
    ema_alpha: _Sweepable[Annotated[float, Field(gt=0, le=1)]] = 0.2
    warmup_batches: _Sweepable[Annotated[int, Field(ge=0)]] = 10
    update_interval: _Sweepable[Annotated[int, Field(ge=1)]] = 5
    up_hysteresis: _Sweepable[float] = 0.0
    down_hysteresis: _Sweepable[float] = -0.25
    ceiling_coeff: _Sweepable[Annotated[float, Field(ge=0, le=1e300)]] = 0.0


DEFAULT_SLOTS = {
    "1": EmaSlot(candidate_steps=[1, 3, 5, 7]),
    "8": EmaSlot(candidate_steps=[0, 1, 3], down_hysteresis=0.0),
    "32": EmaSlot(candidate_steps=[0, 1], down_hysteresis=0.0),
    "64": EmaSlot(candidate_steps=[0], down_hysteresis=0.0),
}


def _with_shared_settings(config: Any) -> Any:
    """SGLang's file also has settings beside its slots, which hold for all of them.

    Such settings alone apply to the default slots.
    """
    if not isinstance(config, dict):
        return config
    slots = {str(key): slot for key, slot in config.items() if str(key).isdecimal()}
    shared = {key: value for key, value in config.items() if not str(key).isdecimal()}
    if shared and not slots:
        return {key: dict(slot) | shared for key, slot in DEFAULT_SLOTS.items()}
    return {key: shared | slot if isinstance(slot, dict) else slot for key, slot in slots.items()}


def _starting_at_one(slots: dict[str, EmaSlot]) -> dict[str, EmaSlot]:
    if min(map(int, slots), default=0) != 1:
        raise invalid("must start with a slot for batch size 1. Add one.")
    return slots


def swept_slot_settings(slots: Mapping[str, EmaSlot]) -> dict[str, list[Any]]:
    """By the name of their result column."""
    return {column: getattr(slots[size], key) for (size, key), column in _columns(slots).items()}


def _columns(slots: Mapping[str, EmaSlot]) -> dict[tuple[str, str], str]:
    """By slot and key, for each list. Slots that have the same list move through it together."""
    columns = {}
    for key in EmaSlot.model_fields:
        settings = {size: getattr(slot, key) for size, slot in slots.items()}
        lists = {size: tuple(own) for size, own in settings.items() if isinstance(own, list)}
        first_with = {own: size for size, own in reversed(lists.items())}
        for size, own in lists.items() if key != "candidate_steps" else ():
            slot = f"{first_with[own]}." if len(first_with) > 1 else ""
            columns[size, key] = f"{SLOT_PREFIX}{slot}{key}"
    return columns


class _Keys(DrafterKeys):
    slots: (
        Annotated[
            dict[str, EmaSlot],
            BeforeValidator(_with_shared_settings),
            AfterValidator(_starting_at_one),
        ]
        | None
    ) = None
    """SGLang's `--speculative-adaptive-config`."""


class _Slot(Record):
    """An `EmaSlot`, with its length and the mean that the length follows."""

    min_decodes: Int64
    candidates: Annotated[Array[int], (np.int8, MAX_GAMMA + 1)]  # distinct, and rising
    last_index: Int64
    ema_alpha: Float64
    warmup_batches: Int64
    update_interval: Int64
    up_hysteresis: Float64
    down_hysteresis: Float64
    ceiling_coeff: Float64

    index: Int64  # of the candidate in use
    ema: Float64
    batches: Int64
    current: Int64  # in the first record: the slot that drafts next


@inner_kernel
def _draft_length(slots: Array[_Slot], rule: Rule, load: Load) -> int:
    slot = slots[slots[0].current]
    return slot.candidates[slot.index]


@inner_kernel
def _observe(slots: Array[_Slot], totals: StepTotals) -> int:
    if not totals.decodes:
        return 0
    slot = slots[slots[0].current]
    if totals.draft_length:
        slot.ema += slot.ema_alpha * (totals.accepted_drafts / totals.decodes - slot.ema)
    slot.batches += 1
    past_warm_up = slot.batches - slot.warmup_batches
    if past_warm_up > 0 and past_warm_up % slot.update_interval == 0:
        _move(slot)
    current = 0
    while current + 1 < len(slots) and slots[current + 1].min_decodes <= totals.decodes:
        current += 1
    slots[0].current = current
    return 0


@inner_kernel
def _move(slot: _Slot) -> None:
    steps, ema, start, index = slot.candidates, slot.ema, slot.index, slot.index
    if not steps[index]:  # nothing was drafted, so it tries the next length
        slot.index = min(slot.last_index, index + 1)
        slot.ema = steps[slot.index] - 1 if ema < 0 else ema
        return
    while index and ema <= max(steps[index - 1] - 0.5, 0.5) + slot.down_hysteresis:
        index -= 1
    while start <= index < slot.last_index and ema > steps[index] - 0.5 + slot.up_hysteresis:
        index += 1
    if index <= start and slot.ceiling_coeff:  # at most max(1, ceil(ema × coefficient)) drafts
        while index and steps[index] > 1 and steps[index] - 1 >= ema * slot.ceiling_coeff:
            index -= 1
    slot.index = index


@dataclass(frozen=True)
class Ema(Policy):
    type_name = "ema"
    keys = _Keys
    kernels = Kernels(_Slot, draft_length=_draft_length, observe=_observe)

    drafter: Drafter | None = AUTOREGRESSIVE
    slots: Mapping[str, EmaSlot] = field(default_factory=lambda: DEFAULT_SLOTS, hash=False)
    """By the least batch size that each serves. Candidates above `k` become `k`."""

    @classmethod
    def build(cls, values: Values, gamma: int) -> Self:
        slots = dict(values.get("slots") or {})
        for (size, key), column in _columns(slots).items():
            slots[size] = slots[size].model_copy(update={key: values[column]})
        return super().build({**values, "slots": slots or None}, gamma)

    def name_stem(self, values: Values) -> str:
        swept = swept_slot_settings(values.get("slots") or {})
        parts = (f"-{key.removeprefix(SLOT_PREFIX)}{values[key]}" for key in swept)
        return self.type_name + "".join(parts).replace("ema_", "")

    def memory(self) -> Array[_Slot]:
        by_size = {int(size): slot for size, slot in self.slots.items()}
        sizes = sorted(size for size in by_size if size <= MAX_BATCH_REQUESTS)
        memory, graphs = new_records(_Slot, len(sizes)), sglang_batch_sizes()
        for record, size in zip(memory, sizes, strict=True):
            settings = dict(by_size[size])
            steps = sorted({min(self.k, own) for own in settings.pop("candidate_steps")})
            for name, value in settings.items():
                record[name] = min(value, _MAX_BATCHES) if isinstance(value, int) else value
            # A batch is padded to its graph before its slot is looked up.
            padded_from = graphs[graphs < size].max(initial=0) + 1
            record["min_decodes"] = padded_from if size <= graphs[-1] else size
            record["candidates"][: len(steps)], record["last_index"] = steps, len(steps) - 1
            record["index"] = index = steps.index(self.k) if self.k in steps else len(steps) // 2
            record["ema"] = steps[index] - 1
        return memory
