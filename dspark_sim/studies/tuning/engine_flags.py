"""Settings as vLLM 0.35.0 and SGLang 1.0.1 take them, each with the policy that simulates it."""

import json
import math
import shlex
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field, replace
from itertools import pairwise
from pathlib import Path

from dspark_sim.experiment.policies import PolicyVariant
from dspark_sim.files.escapes import shell_word
from dspark_sim.policies.engines import SGLANG_GRAPH_REQUESTS, Sglang, Vllm
from dspark_sim.profiles.profile import Profile
from dspark_sim.profiles.sglang_tables import export_table, export_warnings
from dspark_sim.sim.scenario import Scenario
from dspark_sim.studies.tuning.candidates import DraftSource, Schedule
from dspark_sim.traces.calibration import UNKNOWN_STS, sts_bytes
from dspark_sim.workloads.lengths import mean_length

SCHEDULE, ADAPTIVE, SGLANG = "vllm-schedule", "vllm-adaptive", "sglang"
_MAX_RATIO = 2  # of two batch sizes that a boundary is put between


@dataclass(frozen=True)
class EngineConfig:
    name: str
    title: str
    variant: PolicyVariant
    text: str  # to paste into a shell
    files: dict[str, bytes]
    notes: list[str] = field(default_factory=list)


def schedule_of(lengths: Mapping[int, int], max_requests: int) -> Schedule:
    """From the best length by batch size. It changes at the geometric mean of two sizes."""
    sizes = sorted(lengths)
    changes = [(low, high) for low, high in pairwise(sizes) if lengths[low] != lengths[high]]
    ends = [*(math.isqrt(low * high) for low, high in changes), max(max_requests, sizes[-1])]
    starts = [1, *(end + 1 for end in ends[:-1])]
    drafts = [lengths[sizes[0]], *(lengths[high] for _, high in changes)]
    return tuple(zip(starts, ends, drafts, strict=True))


def why_no_scheduler(source: DraftSource) -> str:
    """Empty if the engines' confidence schedulers can be simulated."""
    if not source.drafter.is_parallel:
        return "they schedule a block drafter, and this one is autoregressive."
    if source.trace.confidence is None:
        return f"the trace '{source.trace_name}' has no confidences. Record one that has."
    return ""


def vllm_schedule(
    source: DraftSource, scenario: Scenario, lengths: Mapping[int, int]
) -> EngineConfig:
    schedule, sizes = schedule_of(lengths, scenario.max_num_seqs), sorted(lengths)
    variant = source.scheduled(SCHEDULE, schedule)
    config = {
        "method": source.drafter.method,
        "num_speculative_tokens": variant.policy.k,
        "num_speculative_tokens_per_batch_size": schedule,
    }
    notes = [
        "Change `method` for another family of drafter, and add `model` if it has its own files.",
        f"Batch sizes tried: {', '.join(map(str, sizes))}. Other sizes take the nearest's length.",
    ]
    if wide := [
        f"{low} and {high}"
        for low, high in pairwise(sizes)
        if lengths[low] != lengths[high] and high > _MAX_RATIO * low
    ]:
        notes.append(f"The boundary between {', '.join(wide)} is a guess. Add loads in between.")
    if scenario.dp_ranks > 1:
        notes.append("vLLM ignores the schedule for a data-parallel mixture of experts.")
    return _vllm(variant, "vLLM, a length for each batch size", config, notes, scenario)


def vllm_adaptive(source: DraftSource, scenario: Scenario) -> EngineConfig:
    trace = source.trace
    raw = bool(trace.temperatures)
    policy = Vllm(trace.gamma, confidences="raw" if raw else "calibrated")
    config = {
        "method": "dspark",
        "num_speculative_tokens": trace.gamma,
        "enable_adaptive_verification": True,
    }
    notes = ["It needs full CUDA graphs, and neither LoRA nor pipeline parallelism."]
    if raw:
        notes.append("vLLM takes no temperatures, so this was simulated on raw confidences.")
    if trace.provenance.details.get(UNKNOWN_STS):
        notes.append("It was simulated on confidences that a server had scaled. vLLM's are raw.")
    return _vllm(
        source.variant(ADAPTIVE, policy), "vLLM, adaptive verification", config, notes, scenario
    )


def sglang_configs(
    source: DraftSource, scenario: Scenario, folder: Path, prefix: str
) -> list[EngineConfig]:
    """Without alignment, and with it. Both plan with the very table that is written."""
    trace, most = source.trace, scenario.max_num_seqs
    input_tokens, output_tokens = map(mean_length, scenario.workload.overall_lengths())
    context_tokens = round(input_tokens + output_tokens / 2)
    table = export_table(scenario.profile, "sglang-additive", most, trace.gamma, context_tokens)
    planner = Profile.model_validate({"version": 1, **table.profile_fields(as_planner=True)})

    def path(name: str) -> str:
        return shell_word(str(folder / f"{prefix}{name}"))

    simulated = replace(scenario, policy=Sglang(trace.gamma)).engine
    files = {"sglang-table.json": f"{table.model_dump_json()}\n".encode()}
    flags = [
        "--speculative-algorithm DSPARK",
        f"--speculative-dspark-block-size {trace.gamma}",
        f"--max-running-requests {simulated.max_seqs}",
        f"--chunked-prefill-size {scenario.max_num_batched_tokens}",
        f"--speculative-dspark-sps-table-path {path('sglang-table.json')}",
    ]
    notes = list(_sglang_notes(scenario, context_tokens))
    if applied := trace.provenance.details.get(UNKNOWN_STS):
        notes.append(f"No STS file: the trace's server applied {applied}. Pass that file again.")
    elif trace.temperatures:
        files["sglang-sts.json"] = sts_bytes(trace, source.trace_name)
        flags.append(f"--speculative-dspark-confidence-sts-path {path('sglang-sts.json')}")
    else:
        notes.append(
            f"No STS file: the trace '{source.trace_name}' has no temperatures. "
            "`dspark-sim trace calibrate` fits them."
        )

    def config(align: bool) -> EngineConfig:
        policy = Sglang(trace.gamma, align=align)
        own = flags + ["--speculative-dspark-align-verify-tokens-to-graph-tier"] * align
        text = "export SGLANG_RAGGED_VERIFY_MODE=compact\n" + " \\\n".join(own)
        variant = source.variant(SGLANG, policy, planner)
        return EngineConfig(SGLANG, "SGLang, compact mode", variant, text, files, notes)

    return [config(False), config(True)]


def _sglang_notes(scenario: Scenario, context_tokens: int) -> Iterator[str]:
    profile, most = scenario.profile, scenario.max_num_seqs
    yield "--max-running-requests is the limit simulated. SGLang's default with DSpark is 48."
    if most > SGLANG_GRAPH_REQUESTS:
        yield f"Graphs are taken to reach {SGLANG_GRAPH_REQUESTS} requests. Above, none is trimmed."
    if profile.kv_read_ms_per_token:
        yield f"The table is for {context_tokens:,} tokens of context, this workload's mean."
    yield from (f"The profile {d}" for d in export_warnings(profile, "sglang-additive", most))
    if scenario.prefill == "chunked" and not scenario.prefill_pool:
        yield "Prefill was simulated in chunks. For SGLang's rule, --set engine.prefill=first."
    if scenario.dp_ranks > 1:
        yield (
            "The table and the limit on requests are for one data-parallel rank. Dense drafters "
            "refuse compact mode with data-parallel attention and graphs."
        )


def _vllm(
    variant: PolicyVariant,
    title: str,
    config: Mapping[str, object],
    notes: list[str],
    scenario: Scenario,
) -> EngineConfig:
    content = json.dumps(config, separators=(",", ":"))
    files = {f"{variant.name}.json": f"{content}\n".encode()}
    text = f"--speculative-config {shlex.quote(content)} \\\n"
    text += f"--max-num-seqs {scenario.max_num_seqs} "
    text += f"--max-num-batched-tokens {scenario.max_num_batched_tokens}"
    if scenario.prefill == "first" and not scenario.prefill_pool:
        notes = [*notes, "It was simulated with SGLang's prefill rule, which vLLM does not have."]
    return EngineConfig(variant.name, title, variant, text, files, notes)
