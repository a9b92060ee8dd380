"""Choosing each engine's settings, from runs under that engine's own batching."""

import math
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field, replace
from itertools import pairwise
from typing import Any

import numpy as np

from dspark_sim.experiment.policies import PolicyVariant
from dspark_sim.experiment.sweep import Point
from dspark_sim.policies.by_batch_size import ByBatchSize
from dspark_sim.policies.engines import Sglang, Vllm
from dspark_sim.profiles.costs import Batch, costs_of, step_cost
from dspark_sim.profiles.profile import Profile
from dspark_sim.sim.presets import Preset
from dspark_sim.sim.scenario import Scenario
from dspark_sim.studies.tuning.candidates import (
    DraftSource,
    Schedule,
    Trial,
    Trials,
    best_of,
    with_variant,
)
from dspark_sim.studies.tuning.commands import (
    ENGINE_NAMES,
    Command,
    Files,
    serving_command,
    sglang_table,
)
from dspark_sim.studies.tuning.served import ServingOptions
from dspark_sim.traces.calibration import UNKNOWN_STS
from dspark_sim.traces.statistics import accept_len
from dspark_sim.workloads.traffic import generate

SCHEDULE, ADAPTIVE, SGLANG = "vllm-schedule", "vllm-adaptive", "sglang"
_TAIL_SIZES = 24
_MAX_RATIO = 2  # of two batch sizes that a boundary is put between


@dataclass(frozen=True)
class EngineConfig:
    title: str
    variant: PolicyVariant
    command: Command
    notes: list[str]  # on how it was chosen

    @property
    def name(self) -> str:
        return self.variant.name

    @property
    def files(self) -> dict[str, bytes]:
        config = self.command.speculative_config
        return {f"{self.name}.json": f"{config}\n".encode()} if config else self.command.files


def schedule_of(lengths: Mapping[int, int], max_requests: int) -> Schedule:
    """From the best length by batch size. It changes at the geometric mean of two sizes."""
    sizes = sorted(lengths)
    changes = [(low, high) for low, high in pairwise(sizes) if lengths[low] != lengths[high]]
    ends = [*(math.isqrt(low * high) for low, high in changes), max(max_requests, sizes[-1])]
    starts = [1, *(end + 1 for end in ends[:-1])]
    drafts = [lengths[sizes[0]], *(lengths[high] for _, high in changes)]
    return tuple(zip(starts, ends, drafts, strict=True))


@dataclass
class Chooser:
    """For one panel. An engine gets one length for all loads where it has nothing finer."""

    trials: Trials
    source: DraftSource
    points: list[Point]  # the panel's loads, rising
    options: ServingOptions
    files: Files
    withheld: list[str] = field(default_factory=list)  # what cannot be given, and why

    def configs(self) -> list[EngineConfig]:
        searches = self.search_lengths("vllm")
        chosen = [self._schedule(searches) or self._one_length("vllm", searches)]
        if cause := self._why_no_scheduler():
            self.withheld.append(f"No adaptive verification and no compact mode: {cause}")
        chosen.append(None if cause else self._adaptive())
        compact = None if cause else self._compact()
        chosen.append(compact or self._one_length("sglang", self.search_lengths("sglang")))
        return [config for config in chosen if config]

    def search_lengths(self, engine: Preset | None) -> list[list[Trial]]:
        """Each load at each length from 0. With no engine, under the experiment's own batching."""
        lengths = [self.source.fixed(k) for k in range(self.source.trace.gamma + 1)]
        return self._run("lengths", lengths, engine)

    def _one_length(self, engine: Preset, searches: list[list[Trial]]) -> EngineConfig | None:
        """That which keeps up at the most loads, and then falls least short of each load's best."""

        def merit(k: int) -> tuple[int, float]:
            pairs = [(search[k].score, best_of(search).score) for search in searches]
            shares = [own[1] / best[1] for own, best in pairs if own[0] == best[0] and best[1]]
            return sum(own[0] for own, _ in pairs), sum(shares)

        k, best = max(range(len(searches[0])), key=merit), [best_of(s).length for s in searches]
        variant = self.source.variant(f"{engine}-fixed", self.source.fixed(k).policy)
        notes = []
        if set(best) != {k}:
            notes.append(
                f"It is the best over all the loads. Load by load, the best lengths are "
                f"{', '.join(map(str, best))}."
            )
        title = f"a fixed length of {k}" if k else "no speculation"
        return self._config(engine, title, variant, notes)

    def _schedule(self, searches: list[list[Trial]]) -> EngineConfig | None:
        title, scenario = "a length for each batch size", searches[-1][-1].point.scenario
        best, source = [best_of(search) for search in searches], self.source
        longest = max(trial.length for trial in best)
        if scenario.workload.sessions is not None:
            self.withheld.append(
                "No batch-size schedule: sessions pause, so their number does not set the batch "
                "size. Sweep `workload.concurrency` over requests of their lengths to get one."
            )
            return None
        if scenario.workload.is_open:
            self.withheld.append(
                "No batch-size schedule: in an open loop the batch size moves with the arrivals "
                "and with the length itself. Sweep `workload.concurrency` alone to get one."
            )
            return None

        # In a schedule, a length of 0 still pays for the drafter, which plain decoding does not.
        lengths, notes = [trial.length for trial in best], []
        if longest and (idle := [index for index, length in enumerate(lengths) if not length]):
            never = ByBatchSize(longest, source.drafter, schedule=((1, scenario.max_num_seqs, 0),))
            rows = [[source.variant("length-0", never)]] * len(idle)
            loads = [self.points[index] for index in idle]
            runs = self.trials.run("length 0", loads, rows, held_out=False, engine="vllm")
            for index, (zero,) in zip(idle, runs, strict=True):
                drafting = best_of(searches[index][1 : longest + 1])
                lengths[index] = drafting.length if drafting.score > zero.score else 0
            notes.append("A length of 0 still costs some drafting, and was simulated with it.")
        by_size = dict(zip(map(_batch_size, reversed(best)), reversed(lengths), strict=True))
        if len(best) == 1 and best[0].is_batch and (tail := self._for_the_tail(best[0])):
            note = "It changes the length as the batch empties, so that the batch ends sooner."
            return self._config("vllm", title, tail, [note])
        if not any(by_size.values()):
            self.withheld.append("No batch-size schedule: it would never draft.")
            return None
        variant = source.scheduled(SCHEDULE, schedule_of(by_size, scenario.max_num_seqs))
        return self._config("vllm", title, variant, [*_schedule_notes(by_size), *notes])

    def _for_the_tail(self, best_fixed: Trial) -> PolicyVariant | None:
        """A schedule from the cost of a step as a batch drains, if it beats the fixed length."""
        scenario, source = best_fixed.point.scenario, self.source
        traffic, ranks = generate(scenario.workload, 0, 0), scenario.replicas * scenario.dp_ranks
        most = _batch_size(best_fixed)
        sizes: Any = np.unique(np.geomspace(1, most, _TAIL_SIZES).round().astype(int))
        # So many are left once all the shorter ones have ended.
        left = np.minimum(1, sizes * ranks / len(traffic.output_tokens))
        context = traffic.input_tokens.mean() + np.quantile(traffic.output_tokens, 1 - left)
        tpot_ms = [
            step_cost(
                costs_of(scenario.profile, source.drafter, k),
                Batch(sizes, k, sizes * context, decodes=sizes, base_tokens=sizes),
                sizes * (k + 1),
            ).total_ms
            / accept_len(source.trace, k)
            for k in range(1, source.trace.gamma + 1)
        ]
        lengths = dict(zip(sizes.tolist(), (np.argmin(tpot_ms, axis=0) + 1).tolist(), strict=True))
        variant = source.scheduled(SCHEDULE, schedule_of(lengths, scenario.max_num_seqs))
        ((trial,),) = self._run("the tail", [variant], "vllm")
        return variant if trial.score > best_fixed.score else None

    def _why_no_scheduler(self) -> str:
        if not self.source.drafter.has_model:
            return "n-gram lookup gives them no confidences, so every draft is verified."
        if not self.source.drafter.is_parallel:
            return "they schedule a block drafter, and this one is autoregressive."
        if self.source.trace.confidence is None:
            return f"the trace '{self.source.trace_name}' has no confidences. Record one that has."
        return ""

    def _adaptive(self) -> EngineConfig | None:
        trace, notes = self.source.trace, []
        confidences = "raw" if trace.temperatures else "calibrated"
        if trace.temperatures:
            notes.append("vLLM takes no temperatures, so this was simulated on raw confidences.")
        if trace.provenance.details.get(UNKNOWN_STS):
            notes.append(
                "It was simulated on confidences that a server had scaled. vLLM's are raw."
            )
        policy = Vllm(trace.gamma, self.source.drafter, confidences=confidences)
        variant = self.source.variant(ADAPTIVE, policy)
        return self._config("vllm", "adaptive verification", variant, notes)

    def _compact(self) -> EngineConfig | None:
        """With the better alignment. It plans with the very table that is written."""
        source, title = self.source, "compact mode"
        confidences = "raw" if source.trace.offsets else "calibrated"  # STS cannot carry offsets
        policy = Sglang(source.trace.gamma, source.drafter, confidences=confidences)
        policies = [replace(policy, align=own) for own in (False, True)]
        trial_variant = source.variant(SGLANG, policies[0])
        if not self._config("sglang", title, trial_variant, []):
            return None
        table = sglang_table(self._scenario(trial_variant, "sglang"))
        planner = Profile.model_validate({"version": 1, **table.profile_fields(as_planner=True)})
        variants = [source.variant(SGLANG, policy, planner) for policy in policies]
        pairs = self._run("alignment", variants, "sglang")
        gains = [aligned.gain_over(usual, usual.objective).mean for usual, aligned in pairs]
        return self._config("sglang", title, variants[bool(np.nansum(gains) > 0)], [])

    def _config(
        self, engine: Preset, title: str, variant: PolicyVariant, notes: list[str]
    ) -> EngineConfig | None:
        scenario = self._scenario(variant, engine)
        command = serving_command(engine, scenario, self.options, self.files)
        if command.refusal:
            self.withheld.append(f"No {ENGINE_NAMES[engine]} with {title}: {command.refusal}")
            return None
        return EngineConfig(f"{ENGINE_NAMES[engine]}, {title}", variant, command, notes)

    def _scenario(self, variant: PolicyVariant, engine: Preset) -> Scenario:
        return with_variant(self.trials.sweep.inputs, self.points[-1], variant, engine).scenario

    def _run(
        self, stage: str, row: list[PolicyVariant], engine: Preset | None
    ) -> list[list[Trial]]:
        rows = [row] * len(self.points)
        return self.trials.run(stage, self.points, rows, held_out=False, engine=engine)


def _schedule_notes(lengths: Mapping[int, int]) -> Iterator[str]:
    sizes = sorted(lengths)
    yield f"Batch sizes tried: {', '.join(map(str, sizes))}. Other sizes take the nearest's length."
    if wide := [
        f"{low} and {high}"
        for low, high in pairwise(sizes)
        if lengths[low] != lengths[high] and high > _MAX_RATIO * low
    ]:
        yield f"The boundary between {', '.join(wide)} is a guess. Add loads in between."


def _batch_size(trial: Trial) -> int:
    """A rank's share of a closed loop, or as much of it as the engine ever ran at once."""
    scenario = trial.point.scenario
    share = (scenario.workload.concurrency or 1) / (scenario.replicas * scenario.dp_ranks)
    most = max(outcome.step_sizes[0].most_requests for outcome in trial.repeats)
    return max(1, min(round(share), int(most)))
