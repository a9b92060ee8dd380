"""Every reader, on nearly valid files. What it accepts is then used, as a command would use it."""

import json
from functools import cache, partial
from pathlib import Path

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from dspark_sim import api
from dspark_sim.benchmark_results import read_benchmarks
from dspark_sim.cli import profiles, studies, traces
from dspark_sim.cli.profiles import print_profile
from dspark_sim.experiment.execution import Runner
from dspark_sim.experiment.inputs import open_experiment
from dspark_sim.experiment.sweep import expand
from dspark_sim.measure.prompts import read_prompts
from dspark_sim.profiles.drafters import BLOCK
from dspark_sim.profiles.estimate.deployment import Deployment
from dspark_sim.profiles.estimate.estimator import estimate_profile
from dspark_sim.profiles.files import read_profile
from dspark_sim.report.check import describe_comparison
from dspark_sim.studies.check import Criteria, run_check
from dspark_sim.studies.fit import runs as fit_runs
from dspark_sim.studies.fit.fitting import terms_for, weighted_errors
from dspark_sim.studies.fit.reading import Assumptions, to_runs
from dspark_sim.traces.files import read_trace
from dspark_sim.traces.synthesis import read_recipe
from tests.fuzz import harness, seeds
from tests.fuzz.damage import (
    as_csv,
    as_json,
    as_json_lines,
    as_parquet,
    as_words,
    as_yaml,
    by_column,
    files,
    mutated,
    single_changes,
)
from tests.fuzz.harness import ROUNDS, TINY, is_tiny, simulate, tries

TOO_LONG = "would last for centuries"  # only simulating shows it, and the message names the point
OTHERS = {
    "a.jsonl": as_json_lines(seeds.MOONCAKE),
    "more.json": as_json([seeds.SGLANG_RESULT | {"max_concurrency": n} for n in (1, 3, 4)]),
}


def run_trace(path):
    trace = read_trace(path)
    traces.inspect(str(path), as_json=True)
    kind = "fixed" if trace.confidence is None else "dspark"
    simulate(TINY | {"trace": str(path), "policies": [{"type": kind}]})


def run_recipe(path):
    if read_recipe(path).responses <= 128:
        simulate(TINY | {"trace": str(path), "policies": [{"type": "dspark"}]})


def run_profile(path):
    policies = [{"type": kind} for kind in ("none", "mtp", "dspark", "sglang", "vllm")]
    simulate(TINY | {"profile": str(path), "policies": policies})
    print_profile(read_profile(path), str(path))


def estimate(key, path):
    asked = {"model": "Qwen3-8B-FP8", "gpu": "h100", "tp": 2, key: str(path)}
    print_profile(estimate_profile(Deployment(**asked)), str(path))


def run_arrivals(path, hashed=False, **options):
    workload = {"arrivals": {"file": str(path), **options}}
    simulate(TINY | {"workload": workload, "engine": {"prefix_cache": hashed, "block_size": 4}})


def run_sessions(path):
    workload = {"sessions": {"file": str(path), "count": 2}, "concurrency": 1}
    simulate(TINY | {"workload": workload, "engine": {"prefix_cache": True, "block_size": 4}})


def run_studies(path):
    if not is_tiny(sweep := expand(open_experiment(path))):
        return
    check = run_check(sweep.inputs, Path("baseline.json"), True, Criteria(0.01), Runner(1))
    check.raise_if_any_failed()
    list(map(describe_comparison, check.comparisons))
    if sweep.inputs.settings.plan.max_replicas <= 128:
        table = api.plan(path, workers=1).table
        assert not np.isinf(table.select_dtypes("number")).any(axis=None)
    studies.tune(str(path), out=Path("tuned"), workers=1)


def import_trace(path):
    traces.import_([path], Path("out.parquet"))
    run_trace(Path("out.parquet"))


def synthesise(path):
    traces.synth(Path("out.parquet"), path, responses=32)
    run_trace(Path("out.parquet"))


def calibrate(path):
    traces.calibrate("t.csv", Path("out.parquet"), sts_in=path, sts_out=Path("out.json"))
    run_trace(Path("out.parquet"))


def import_profile(path):
    profiles.import_(path, Path("out.yaml"))
    read_profile(Path("out.yaml"))
    simulate(TINY | {"profile": "out.yaml", "policies": [{"type": "dspark"}]})


def start_fit(path):
    """The fit's first guess, on the first run. A whole fit repeats this many times."""
    benchmarks = read_benchmarks([path, Path("more.json")], ())
    runs = to_runs(benchmarks, Assumptions(BLOCK, None, {}), lambda note: None)
    terms = terms_for(runs, BLOCK)
    profile = terms.profile(np.full(len(terms.scales_ms), 0.3))
    tokens = runs[0].workload.simulated_tokens(runs[0].engine.max_num_batched_tokens)
    if tokens < 10_000 and runs[0].workload.requests < 1000:
        predicted = fit_runs.simulate(runs[0], profile, min_requests=1)
        assert np.isfinite(weighted_errors(runs[:1], [predicted]) ** 2).all()


def compare_with(path):
    inputs = open_experiment(TINY | {"slo": seeds.SLO, "repeats": 2})
    check = run_check(inputs, path, not path.exists(), Criteria(0.01, exact=True), Runner(1))
    return [*map(describe_comparison, check.comparisons), *map(str, check.differences)]


def tokenisable(path):
    assert all(prompt.text.strip() and prompt.fingerprint for prompt in read_prompts("a", path))


@cache
def baseline():
    written = []

    def write(_):
        compare_with(path := Path("baseline.json"))
        written.append(json.loads(path.read_text()))

    harness.try_one("unused", b"", write, {}, ())
    return written[0]


hashed_arrivals = partial(run_arrivals, hashed=True, hash_block_tokens=4)
PARQUET_TRACE = by_column(ROUNDS) | {"metadata": seeds.TRACE_METADATA}
# By file name: the seed, how it is written, how it is used, and how many inputs to try.
CASES = {
    "closed-loop.yaml": (seeds.CLOSED_LOOP, as_yaml, simulate, 40),
    "open-loop.yaml": (seeds.OPEN_LOOP, as_yaml, simulate, 40),
    "schedule.yaml": (seeds.SCHEDULE, as_yaml, simulate, 30),
    "replay.yaml": (seeds.REPLAY, as_yaml, simulate, 30),
    "study.yaml": (seeds.STUDY, as_yaml, run_studies, 20),
    "profile.yaml": (seeds.PROFILE, as_yaml, run_profile, 40),
    "bare-profile.yaml": (seeds.BARE_PROFILE, as_yaml, run_profile, 20),
    "config.json": (seeds.MODEL_CONFIG, as_json, partial(estimate, "model"), 20),
    "gpu.yaml": (seeds.DATA_SHEET, as_yaml, partial(estimate, "gpu"), 10),
    "in-place.yaml": (seeds.IN_PLACE, as_yaml, simulate, 10),
    "dense.csv": (seeds.DENSE, as_csv, run_trace, 25),
    "marked.csv": (seeds.MARKED, as_csv, run_trace, 25),
    "rounds.jsonl": (ROUNDS, as_json_lines, run_trace, 25),
    "rounds.parquet": (PARQUET_TRACE, as_parquet, run_trace, 40),
    "recipe.yaml": (seeds.RECIPE, as_yaml, run_recipe, 15),
    "bare-recipe.yaml": (seeds.BARE_RECIPE, as_yaml, run_recipe, 10),
    "azure.csv": (seeds.AZURE, as_csv, run_arrivals, 25),
    "spreadsheet.csv": (seeds.SPREADSHEET, as_csv, run_arrivals, 25),
    "vidur.csv": (seeds.VIDUR, as_csv, run_arrivals, 25),
    "burst-gpt.csv": (seeds.BURST_GPT, as_csv, run_arrivals, 20),
    "mooncake.jsonl": (seeds.MOONCAKE, as_json_lines, hashed_arrivals, 30),
    "mooncake.csv": (seeds.MOONCAKE, as_csv, hashed_arrivals, 20),
    "mooncake.parquet": (by_column(seeds.MOONCAKE), as_parquet, hashed_arrivals, 25),
    "bailian.json": (seeds.BAILIAN, as_json, partial(run_arrivals, hashed=True), 25),
    "weka.json": (seeds.WEKA, as_json, run_sessions, 25),
    "tracelab.jsonl": (seeds.TRACELAB, as_json_lines, run_sessions, 25),
    "turns.csv": (seeds.TURNS, as_csv, run_sessions, 20),
    "langfuse.json": (seeds.LANGFUSE, as_json, run_arrivals, 25),
    "openai-usage.csv": (seeds.OPENAI_USAGE, as_csv, run_arrivals, 25),
    "sglang-dump.json": (seeds.SGLANG_DUMP, as_json, import_trace, 30),
    "vllm-responses.jsonl": (seeds.VLLM_RESPONSES, as_json_lines, import_trace, 25),
    "plain-rows.jsonl": (seeds.PLAIN_ROWS, as_json_lines, import_trace, 25),
    "plain-rows.csv": (seeds.MARKED, as_csv, import_trace, 20),
    "sts.json": (seeds.STS, as_json, calibrate, 20),
    "metrics.txt": (seeds.PROMETHEUS, as_words, synthesise, 20),
    "vllm.log": (seeds.VLLM_LOG, as_words, synthesise, 15),
    "sglang.log": (seeds.SGLANG_LOG, as_words, synthesise, 6),
    "sglang-metrics.txt": (seeds.SGLANG_METRICS, as_words, synthesise, 6),
    "llama.log": (seeds.LLAMA_LOG, as_words, synthesise, 6),
    "llama-totals.log": (seeds.LLAMA_TOTALS, as_words, synthesise, 6),
    "printed-run.txt": (seeds.PRINTED_RESULT, as_words, start_fit, 15),
    "guidellm.json": (seeds.GUIDELLM, as_json, start_fit, 15),
    "inferencex.json": (seeds.INFERENCEX, as_json, start_fit, 15),
    "vllm-acceptance.json": (seeds.VLLM_RESULT, as_json, synthesise, 12),
    "sglang-acceptance.json": (seeds.SGLANG_RESULT, as_json, synthesise, 12),
    "sps.json": (seeds.SPS_TABLE, as_json, import_profile, 20),
    "additive.json": (seeds.ADDITIVE_TABLE, as_json, import_profile, 25),
    "profiler.jsonl": (seeds.PROFILER_ROUNDS, as_json_lines, import_profile, 25),
    "costs.csv": (seeds.COST_ROWS, as_csv, import_profile, 20),
    "vllm-run.json": (seeds.VLLM_RESULT, as_json, start_fit, 30),
    "sglang-run.json": (seeds.SGLANG_RESULT, as_json, start_fit, 30),
    "runs.csv": (seeds.RUN_TABLE, as_csv, start_fit, 25),
    "baseline.json": (baseline, as_json, compare_with, 40),
    "prompts.jsonl": (seeds.PROMPTS, as_json_lines, tokenisable, 30),
    "prompts.txt": ([["Why?"], ["How", "?"]], as_words, tokenisable, 15),
}


def case(name):
    """Its seed, its writer, and a function that tries one content."""
    seed, write, use, _ = CASES[name]
    attempt = partial(harness.try_one, name, use=use, others=OTHERS, blames=[TOO_LONG, *OTHERS])
    return seed() if callable(seed) else seed, write, attempt


@pytest.mark.parametrize("name", CASES)
def test_a_file_gives_a_result_or_a_refusal(name):
    seed, write, attempt = case(name)
    assert attempt(write(seed)), "the seed itself is refused"

    @tries(CASES[name][-1])
    @given(files(seed, write))
    def run(content):
        attempt(content)

    run()


@pytest.mark.skipif(harness.EFFORT == 1, reason="takes minutes: set DSPARK_SIM_FUZZ above 1")
@pytest.mark.parametrize("name", CASES)
def test_every_single_change(name):
    seed, write, attempt = case(name)
    for document in single_changes(seed):
        attempt(write(document))


@tries(30)
@given(st.sampled_from([seeds.CLOSED_LOOP, seeds.OPEN_LOOP]).flatmap(mutated))
def test_a_dict_gives_a_result_or_a_refusal(settings):
    harness.try_one("experiment", b"", lambda _: simulate(settings), {}, [TOO_LONG])
