"""What a fit does not simulate, and how benchmark results show that they ran with it."""

from collections import defaultdict
from collections.abc import Callable, Iterator, Mapping, Sequence
from itertools import pairwise
from typing import Any

from dspark_sim.benchmark_results import Benchmark
from dspark_sim.errors import InputError
from dspark_sim.studies.fit.runs import Run


def _is_several(value: Any) -> bool:
    return bool(value != 1)


def _names(*words: str) -> Callable[[Any], bool]:
    return lambda value: any(word in str(value) for word in words)


# A run is simulated as one replica that reads each prompt and verifies a chain of drafts, under a
# steady load. Each row has what else there is, the keys that state it, and a test of their values.
_UNCOVERED: tuple[tuple[str, str, Callable[[Any], bool]], ...] = (
    ("a tree of drafts", "speculative_eagle_topk", _is_several),
    ("a tree of drafts", "speculative_algorithm", _names("ngram")),
    ("suffix decoding", "speculative_config.method spec_decoding method drafter", _names("suffix")),
    ("a changing number of drafts", "speculative_adaptive", bool),
    ("data-parallel ranks", "attn_dp_size dp_size data_parallel_size", _is_several),
    ("data-parallel attention", "enable_dp_attention dp_attention decode_dp_attention", bool),
    ("pipeline parallelism", "pp_size pipeline_parallel_size", _is_several),
    (
        "separate `prefill` and `decode` pools",
        "server_info.prefill server_info.decode disagg disaggregation_mode",
        bool,
    ),
    ("a ramped load", "ramp_up_strategy rampup_duration", bool),
    ("prefix caching", "dataset_name", _names("shared-prefix", "prefix_repetition")),
    ("prefix caching", "random_prefix_len total_cached_tokens cache_hit_rate", bool),
)
# Settings that change what a step costs, or the KV size where results do not state it.
_DEPLOYMENT_KEYS = (
    *("hw", "hardware", "framework", "precision", "tp", "ep", "gpus"),
    *("tensor_parallel_size", "tp_size", "ep_size", "enable_expert_parallel"),
    *("dtype", "quantization", "kv_cache_dtype", "enforce_eager", "disable_cuda_graph"),
    *("async_scheduling", "enable_chunked_prefill", "long_prefill_token_threshold"),
    *("gpu_memory_utilization", "num_gpu_blocks_override"),
)
_SCHEDULE = "speculative_config.num_speculative_tokens_per_batch_size"

# Prompt tokens that are read in the time of one decode step. A dense model turns from memory-bound
# to compute-bound at about the first, and few published runs of any model pass the second.
_USUAL_PROMPT_TOKENS_PER_STEP, _MAX_PROMPT_TOKENS_PER_STEP = 200, 1500
_LONG_PROMPT_TOKENS = 4000  # from here on, TTFT is mostly prefill
_MIN_TTFT_SHARE = 0.5  # of what a shorter prompt, or a lighter load, implies


def drafter_name(benchmark: Benchmark) -> Any:
    return benchmark.setting("drafter") or benchmark.setting("method")


def check_settings(place: str, benchmark: Benchmark) -> None:
    found = [
        (what, key)
        for what, keys, is_on in _UNCOVERED
        for key in keys.split()
        if (value := benchmark.setting(key)) and is_on(value)
    ]
    if benchmark.setting(_SCHEDULE) and not benchmark.spec_decode_draft_tokens:
        found.append(("a batch-size schedule", _SCHEDULE))  # counts would show each run's length
    for what, key in found:
        value = benchmark.fields[key]
        shown = "" if isinstance(value, list) else f" ({value!s:.40})"
        raise InputError(
            f"{place}: ran with `{key}`{shown}, and a fit does not simulate {what}. Benchmark "
            "without it, or leave the run out."
        )


def check_one_deployment(benchmarks: Mapping[str, Benchmark]) -> None:
    kinds = {"model_id": "models", "drafter": "drafters", "method": "drafters"}
    for key in (*kinds, *_DEPLOYMENT_KEYS):
        found = {
            str(own.setting(key)).removesuffix(".0"): f"'{own.fields[key]!s:.80}' ({place})"
            for place, own in benchmarks.items()
            if (own.setting(key) if key in kinds else own.fields.get(key) is not None)
        }
        if len(found) > 1:
            raise InputError(
                f"the runs are of different {kinds.get(key, f'`{key}`')}: "
                f"{', '.join([*found.values()][:5])}. A profile describes one. Give its files "
                f"alone, or choose with --where {key}=…"
            )


def cached_prompts(runs: Sequence[Run]) -> str | None:
    """A warning, if first tokens came too soon for the prompts to have been read."""
    signs = list(_signs_of_caching([run for run in runs if "mean_ttft_ms" in run.measured]))
    if not signs:
        return None
    return (
        f"The prompts seem to have come from prefix caching: {signs[0]}. If so, prefill is far too "
        "cheap in this profile. Benchmark again with --no-enable-prefix-caching, or SGLang's "
        "--disable-radix-cache."
    )


def _signs_of_caching(runs: Sequence[Run]) -> Iterator[str]:
    def ttft_ms(run: Run) -> float:
        return run.measured["mean_ttft_ms"]

    by_load, by_prompt = defaultdict(list), defaultdict(list)
    for run in sorted(runs, key=lambda run: (run.prompt_tokens, run.in_flight)):
        by_prompt[run.policy, run.engine, run.prompt_tokens, run.output_tokens].append(run)
        if run.prompt_tokens >= _LONG_PROMPT_TOKENS:
            by_load[run.policy, run.workload.concurrency, run.workload.rate].append(run)
        per_ms = run.prompt_tokens / ttft_ms(run)
        if per_ms * run.step_ms > _MAX_PROMPT_TOKENS_PER_STEP:
            yield (
                f"in {run.place}, a TTFT of {ttft_ms(run):,.0f} ms means {1000 * per_ms:,.0f} "
                "prompt tok/s or more"
            )
    for short, long in (pair for own in by_load.values() for pair in pairwise(own)):
        longer, slower = long.prompt_tokens / short.prompt_tokens, ttft_ms(long) / ttft_ms(short)
        if longer > 2 and slower < _MIN_TTFT_SHARE * longer:
            yield f"in {long.place}, {longer:.1f} times the prompt took {slower:.1f} times as long"
    for light, heavy in (pair for own in by_prompt.values() for pair in pairwise(own)):
        per_step = heavy.prompt_tokens / ttft_ms(heavy) * light.step_ms
        is_quick = per_step > _USUAL_PROMPT_TOKENS_PER_STEP
        if is_quick and ttft_ms(heavy) < _MIN_TTFT_SHARE * ttft_ms(light):
            yield (
                f"TTFT falls from {ttft_ms(light):,.0f} ms to {ttft_ms(heavy):,.0f} ms in "
                f"{heavy.place}, though the load is no lighter"
            )
