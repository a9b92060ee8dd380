"""The commands that serve a scenario with vLLM 0.35.0 and SGLang 1.0.1.

They follow the engines' source, and have not been tried on a running engine.
"""

import json
import math
import shlex
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field, replace
from pathlib import Path

from dspark_sim.files.escapes import shell_word
from dspark_sim.policies.by_batch_size import ByBatchSize
from dspark_sim.policies.dspark import Dspark
from dspark_sim.policies.engines import Sglang, Vllm
from dspark_sim.policies.fixed import Fixed, NoSpeculation
from dspark_sim.profiles.drafters import NGRAM
from dspark_sim.profiles.sglang_tables import AdditiveTable, SpsTable, export_table, export_warnings
from dspark_sim.sim.presets import Preset, refusal, with_preset
from dspark_sim.sim.scenario import Scenario
from dspark_sim.studies.tuning.served import Served, ServingOptions, served_by
from dspark_sim.traces.calibration import UNKNOWN_STS, sts_bytes
from dspark_sim.workloads.lengths import mean_length

ENGINE_NAMES: dict[Preset, str] = {"vllm": "vLLM", "sglang": "SGLang"}
TABLE_FILE, STS_FILE = "sglang-table.json", "sglang-sts.json"

_BY_CONFIDENCE = (Dspark, Sglang, Vllm)
_SGLANG_ALGORITHMS = {
    "dspark": "DSPARK",
    "dflash": "DFLASH",
    "mtp": "NEXTN",
    "eagle": "EAGLE",
    "draft_model": "STANDALONE",
}


@dataclass(frozen=True)
class Command:
    """For one replica. It has either a text or a refusal."""

    engine: Preset
    text: str = ""  # to paste into a shell
    notes: list[str] = field(default_factory=list)
    files: dict[str, bytes] = field(default_factory=dict)  # by name: the text gives their paths
    speculative_config: str = ""  # vLLM's, as JSON
    refusal: str = ""  # why the engine cannot serve the scenario


@dataclass(frozen=True)
class Files:
    """Where the caller will write a command's files."""

    folder: Path = Path()
    prefix: str = ""
    trace_name: str = "trace"

    def path(self, name: str) -> str:
        return shell_word(str(self.folder / f"{self.prefix}{name}"))


def serving_commands(
    scenario: Scenario, options: ServingOptions | None = None, files: Files | None = None
) -> list[Command]:
    """One for each engine. Nothing is simulated."""
    options, files = options or ServingOptions(), files or Files()
    return [serving_command(engine, scenario, options, files) for engine in ENGINE_NAMES]


def serving_command(
    engine: Preset, scenario: Scenario, options: ServingOptions, files: Files
) -> Command:
    scenario, served = with_preset(scenario, engine), served_by(scenario, options)
    # The simulator runs no more requests than a step has tokens, and vLLM refuses a higher limit.
    most = min(scenario.max_num_seqs, scenario.max_num_batched_tokens)
    scenario = replace(scenario, max_num_seqs=most) if engine == "vllm" else scenario
    own_refusal = _vllm_refusal if engine == "vllm" else _sglang_refusal
    if cause := _common_refusal(scenario) or own_refusal(scenario, served) or refusal(scenario):
        return Command(engine, refusal=cause)
    return _vllm(scenario, served) if engine == "vllm" else _sglang(scenario, served, files)


def sglang_table(scenario: Scenario) -> AdditiveTable | SpsTable:
    most, gamma = scenario.max_num_seqs, scenario.policy.k
    return export_table(scenario.profile, "sglang-additive", most, gamma, _context_tokens(scenario))


def _common_refusal(scenario: Scenario) -> str:
    policy = scenario.policy
    if not isinstance(policy, (NoSpeculation, Fixed, ByBatchSize, *_BY_CONFIDENCE)):
        return f"it has no setting for a policy of type {policy.type_name}."
    if isinstance(policy, _BY_CONFIDENCE) and policy.drafter and not policy.drafter.is_parallel:
        return "it schedules a block drafter by confidence, and this one is autoregressive."
    if isinstance(policy, _BY_CONFIDENCE) and policy.drafter == NGRAM:
        return "it verifies every draft of an n-gram lookup. Use a `fixed` policy."
    return ""


def _vllm_refusal(scenario: Scenario, served: Served) -> str:
    if isinstance(scenario.policy, ByBatchSize) and scenario.dp_ranks > 1:
        return "it ignores a length for each batch size under data-parallel attention."
    if isinstance(scenario.policy, _BY_CONFIDENCE) and served.is_sm90_or_sm100 is False:
        return (
            "it refuses adaptive verification with FlashAttention 2, which it uses on every GPU "
            "but Hopper and data-centre Blackwell."
        )
    return ""


def _sglang_refusal(scenario: Scenario, served: Served) -> str:
    policy = scenario.policy
    if isinstance(policy, ByBatchSize):
        return "it has no fixed length for each batch size."
    if policy.drafter == NGRAM:
        return "its NGRAM verifies a tree from a shared trie, which is not what was simulated."
    if policy.drafter and policy.drafter.method not in _SGLANG_ALGORITHMS:
        return f"it has no algorithm that drafts as `{policy.drafter.method}` does."
    if not policy.drafter or not isinstance(policy, _BY_CONFIDENCE):
        return ""
    if policy.drafter.method != "dspark":
        return "its compact mode is for DSpark alone."
    if served.has_gated_delta:
        return "it refuses compact mode for a model with gated delta layers."
    if scenario.prefill_pool and served.is_named(r"deepseek-v4\.1"):
        return "it refuses compact mode for a disaggregated DeepSeek-V4.1."
    if scenario.dp_ranks > 1 and not served.is_named("deepseek-v4"):
        return "it refuses compact mode for a dense drafter with data-parallel attention."
    if scenario.dp_ranks > 1 and (scenario.profile.gpus > 1 or scenario.prefill_pool):
        return (
            "under data-parallel attention, its compact mode saves nothing unless each rank has "
            "one GPU and does its own prefills."
        )
    if scenario.profile.draft.block is None:
        return (
            "its cost table must include drafting, and the profile has no block draft cost. Add "
            "`draft.block`, with zeros if `verify` includes it."
        )
    return ""


def _vllm(scenario: Scenario, served: Served) -> Command:
    budget, policy = scenario.max_num_batched_tokens, scenario.policy
    config = json.dumps(_speculative_config(scenario, served), separators=(",", ":"))
    lines = [
        f"vllm serve {shell_word(served.model)}",
        f"--tensor-parallel-size {scenario.profile.gpus}",
        scenario.dp_ranks > 1 and f"--data-parallel-size {scenario.dp_ranks}",
        served.ep > 1 and "--enable-expert-parallel",
        served.kv_is_fp8 and "--kv-cache-dtype fp8",
        served.memory_fraction and f"--gpu-memory-utilization {served.memory_fraction:g}",
        f"--max-num-seqs {scenario.max_num_seqs} --max-num-batched-tokens {budget}",
        (host_gib := _host_gib(scenario)) and f"--kv-offloading-size {host_gib}",
        policy.drafter and f"--speculative-config {shlex.quote(config)}",
    ]
    notes = [*_common_notes(scenario, served), *_vllm_notes(scenario, served)]
    return Command("vllm", _joined(lines), notes, {}, config if policy.drafter else "")


def _host_gib(scenario: Scenario) -> int:
    """Over a rank's GPUs. It is 0 if the profile does not say what a token takes."""
    profile, window = scenario.profile, scenario.profile.window
    if not (scenario.host_kv_tokens and profile.kv_bytes):
        return 0
    each = profile.kv_bytes.mean_per_token(
        _context_tokens(scenario), window.tokens if window else 0
    )
    return math.ceil(scenario.host_kv_tokens * each * profile.gpus / 2**30)


def _speculative_config(scenario: Scenario, served: Served) -> dict[str, object]:
    policy = scenario.policy
    if policy.drafter is None:
        return {}
    config = {
        "method": policy.drafter.method + _eagle_version(scenario, served),
        "num_speculative_tokens": policy.k,
        "model": served.drafter,
        "draft_sample_method": policy.drafter.has_model
        and not served.is_greedy
        and "probabilistic",
        "num_speculative_tokens_per_batch_size": isinstance(policy, ByBatchSize)
        and policy.schedule,
        "enable_adaptive_verification": isinstance(policy, _BY_CONFIDENCE),
    }
    if policy.drafter == NGRAM:
        config |= _recorded_lookup(scenario)
    return {key: value for key, value in config.items() if value}


def _recorded_lookup(scenario: Scenario) -> dict[str, int]:
    details, keys = scenario.trace.provenance.details, ("prompt_lookup_min", "prompt_lookup_max")
    return {key: value for key in keys if isinstance(value := details.get(key), int)}


def _vllm_notes(scenario: Scenario, served: Served) -> Iterator[str]:
    if scenario.host_kv_tokens and not _host_gib(scenario):
        yield f"Add --kv-offloading-size, with the GiB of {scenario.host_kv_tokens:,} tokens of KV."
    if scenario.host_kv_tokens and scenario.host_kv_policy == "write_back":
        yield "Its host tier holds less than was simulated. Set `host_kv_policy: write_through`."
    if scenario.policy.drafter == NGRAM and not _recorded_lookup(scenario):
        yield "The trace does not say how many tokens were matched, so vLLM's default of 5 holds."
    if 1 < served.ep < (gpus := scenario.profile.gpus * scenario.dp_ranks):
        yield f"vLLM spreads the experts over all {gpus} GPUs, but the profile is for {served.ep}."
    if isinstance(scenario.policy, _BY_CONFIDENCE):
        yield "It needs full CUDA graphs, and neither LoRA nor pipeline parallelism."
        if served.is_sm90_or_sm100 is None:
            yield "It refuses FlashAttention 2, which vLLM uses outside Hopper and Blackwell."


def _sglang(scenario: Scenario, served: Served, files: Files) -> Command:
    """Its parallel size and its limits are totals over the ranks."""
    ranks, policy = scenario.dp_ranks, scenario.policy
    is_compact = isinstance(policy, _BY_CONFIDENCE)
    start = "SGLANG_RAGGED_VERIFY_MODE=compact " * is_compact + "python -m sglang.launch_server"
    lines = [
        start,
        f"--model-path {shell_word(served.model)}",
        f"--tp-size {scenario.profile.gpus * ranks}",
        ranks > 1 and f"--attn-dp-size {ranks}",
        ranks > 1 and policy.drafter and policy.drafter.is_parallel and "--enable-dp-lm-head",
        served.ep > 1 and f"--ep-size {served.ep}",
        served.kv_is_fp8 and "--kv-cache-dtype fp8_e4m3",
        served.memory_fraction and f"--mem-fraction-static {served.memory_fraction:g}",
        f"--max-running-requests {scenario.engine.max_seqs * ranks} "
        f"--chunked-prefill-size {scenario.max_num_batched_tokens * ranks}",
        scenario.host_kv_tokens
        and scenario.kv_tokens
        and f"--enable-hierarchical-cache --hicache-write-policy {scenario.host_kv_policy} "
        f"--hicache-ratio {scenario.host_kv_tokens / scenario.kv_tokens:.3g}",
        *_sglang_drafting(scenario, served),
    ]
    notes, written = [*_common_notes(scenario, served)], {}
    if policy.drafter and policy.drafter.method in ("dflash", "draft_model"):
        notes.append("The flags of this algorithm were not checked against SGLang's source.")
    if is_compact:
        written[TABLE_FILE] = f"{sglang_table(scenario).model_dump_json()}\n".encode()
        trace = scenario.trace
        if trace.temperatures and not (trace.offsets or trace.provenance.details.get(UNKNOWN_STS)):
            written[STS_FILE] = sts_bytes(trace, files.trace_name)
        is_aligned = isinstance(policy, Sglang) and policy.align
        lines += [
            f"--speculative-dspark-sps-table-path {files.path(TABLE_FILE)}",
            STS_FILE in written
            and f"--speculative-dspark-confidence-sts-path {files.path(STS_FILE)}",
            is_aligned and "--speculative-dspark-align-verify-tokens-to-graph-tier",
            served.is_sm90_or_sm100 is False and "--attention-backend triton",
        ]
        notes += _compact_notes(scenario, served, files.trace_name)
    return Command("sglang", _joined(lines), notes, written)


def _sglang_drafting(scenario: Scenario, served: Served) -> Iterator[str]:
    drafter, k = scenario.policy.drafter, scenario.policy.k
    if drafter is None:
        return
    algorithm = _SGLANG_ALGORITHMS[drafter.method] + _eagle_version(scenario, served)
    yield f"--speculative-algorithm {algorithm}"
    if served.drafter:
        yield f"--speculative-draft-model-path {shell_word(served.drafter)}"
    if drafter.method == "dspark":
        yield f"--speculative-dspark-block-size {k}"
    elif drafter.is_parallel:
        yield f"--speculative-num-draft-tokens {k + 1}"
    else:  # all three, or some models default to a tree
        yield (
            f"--speculative-num-steps {k} --speculative-eagle-topk 1 "
            f"--speculative-num-draft-tokens {k + 1}"
        )
        if not served.is_greedy:
            yield "--speculative-use-rejection-sampling"


def _compact_notes(scenario: Scenario, served: Served, trace_name: str) -> Iterator[str]:
    profile, trace = scenario.profile, scenario.trace
    if served.has_gated_delta is None:
        yield (
            "It refuses a model with gated delta layers, such as Qwen3.5. For one, give "
            "--gated-delta."
        )
    if not served.is_sm90_or_sm100:
        yield "It refuses the FlashInfer attention backend, but for its MLA variant."
    if scenario.dp_ranks > 1:
        yield "The table is for one rank. Compact mode refuses any --moe-a2a-backend but none."
    if profile.kv_read_ms_per_token:
        context_tokens = _context_tokens(scenario)
        yield f"The table is for {context_tokens:,} tokens of context, this workload's mean."
    for doubt in export_warnings(profile, "sglang-additive", scenario.max_num_seqs):
        yield f"The profile {doubt}"
    if applied := trace.provenance.details.get(UNKNOWN_STS):
        yield f"No STS file: the trace's server applied {applied}. Pass that file again."
    elif trace.offsets:
        yield (
            f"No STS file: it cannot carry the offsets of the trace '{trace_name}', so this was "
            "simulated on raw confidences. Calibrate without --offsets to get one."
        )
    elif not trace.temperatures:
        yield (
            f"No STS file: the trace '{trace_name}' has no temperatures. "
            "`dspark-sim trace calibrate` fits them."
        )


def _common_notes(scenario: Scenario, served: Served) -> Iterator[str]:
    if scenario.router == "session-affine" and scenario.replicas > 1:
        yield "Your router must keep each session on one replica."
    yield from served.notes
    drafter = scenario.policy.drafter
    if drafter and drafter.method == "eagle" and not served.is_eagle3:
        yield "For an EAGLE-3 drafter, add a 3 to the name of the method."
    if scenario.prefill_pool:
        yield "This is a decode replica. Add the flags by which it gets KV from the prefill pool."
    if scenario.replicas > 1:
        yield f"This is one of {scenario.replicas:,} replicas."


def _eagle_version(scenario: Scenario, served: Served) -> str:
    drafter = scenario.policy.drafter
    return "3" if drafter and drafter.method == "eagle" and served.is_eagle3 else ""


def _context_tokens(scenario: Scenario) -> int:
    input_tokens, output_tokens = map(mean_length, scenario.workload.overall_lengths())
    return round(input_tokens + output_tokens / 2)


def _joined(lines: Iterable[object]) -> str:
    """Those that apply, which are the strings."""
    return " \\\n  ".join(line for line in lines if isinstance(line, str))
