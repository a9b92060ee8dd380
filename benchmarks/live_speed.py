"""Does a measured profile predict the live loop's wall-clock speed? Run it on a quiet machine.

Usage: live_speed.py PROFILE PROMPT_FILE…

SmolLM2-135M drafts for SmolLM2-360M. The simulator gets the profile, `smollm2-pair`, and the
live run's prompt and output lengths: nothing of its acceptance or its times.
"""

import argparse
import time
from pathlib import Path

import numpy as np

from dspark_sim.files.bundled import locate
from dspark_sim.measure.live import LiveLoop
from dspark_sim.measure.loading import choose_hardware
from dspark_sim.measure.models import load_pair
from dspark_sim.measure.prompts import choose_prompts, read_prompt_files
from dspark_sim.measure.ragged import RaggedModel
from dspark_sim.metrics.service import service
from dspark_sim.metrics.summary import summarise
from dspark_sim.policies.fixed import Mtp, NoSpeculation
from dspark_sim.policies.table import new_rule
from dspark_sim.profiles.files import read_profile
from dspark_sim.sim.scenario import Scenario, build_cluster
from dspark_sim.traces.files import read_trace
from dspark_sim.workloads.traffic import Workload

MODELS = ("HuggingFaceTB/SmolLM2-360M-Instruct", "HuggingFaceTB/SmolLM2-135M-Instruct")
LONGEST_PROMPT_TOKENS, NEW_TOKENS, REPEATS = 256, 128, 30
# Policy, concurrency, requests. The live loop drafts for one request at a time, where a profile
# assumes a batch, so only plain decoding is compared under load.
RUNS = [
    (NoSpeculation(), 1, 3),
    (NoSpeculation(), 6, 12),
    (Mtp(1), 1, 6),
    (Mtp(3), 1, 9),
]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("profile")
    parser.add_argument("prompts", nargs="+", type=Path)
    options = parser.parse_args()
    profile = read_profile(locate("profile", options.profile))
    trace = read_trace(locate("trace", "smollm2-pair"))
    pair = load_pair(*MODELS, temperature=1.0, hardware=choose_hardware("cpu"))
    prompts = read_prompt_files([(path.stem, path) for path in options.prompts])
    prompts = [own for own in prompts if len(pair.encode(own.text)) <= LONGEST_PROMPT_TOKENS]
    longest_tokens = LONGEST_PROMPT_TOKENS + NEW_TOKENS + 8
    engine, rng = RaggedModel(pair.target.model, longest_tokens), np.random.default_rng(0)

    print("policy | concurrency | tok/s live | predicted | error | accepted live | predicted")
    for policy, concurrency, count in RUNS:
        engine.allocate(concurrency, longest_tokens)
        rule = new_rule(policy, policy.planner(profile, 8192, concurrency))
        LiveLoop(pair, engine, rule, 4, rng).run([[1, 2, 3]])  # warms up, and compiles the policy
        encoded = [pair.encode(own.text) for own in choose_prompts(prompts, count, seed=0)]
        start_s = time.perf_counter()
        requests = LiveLoop(pair, engine, rule, NEW_TOKENS, rng).run(encoded)
        outputs = [len(request.output) for request in requests]
        live_tok_s = sum(outputs) / (time.perf_counter() - start_s)
        live_accept_len = (sum(outputs) - count) / sum(len(own.confidences) for own in requests)

        workload = Workload(concurrency, None, 1, 1, count)
        engine_settings = ("chunked", 1024, 8192, 16, None)
        scenario = Scenario(
            trace, profile, profile, policy, workload, *engine_settings, 1, "round-robin"
        )
        repeats = []
        for repeat in range(REPEATS):
            cluster = build_cluster(scenario, 0, repeat)
            cluster.requests["input_tokens"] = [len(prompt) for prompt in encoded]
            cluster.requests["output_tokens"] = outputs
            records = cluster.run()
            metrics = summarise(records, service(records, workload), workload, 1)
            repeats.append([metrics["output_tok_s"], metrics["accept_len"]])
        tok_s, accept_len = np.mean(repeats, axis=0)
        print(
            f"{policy.type_name}, k={policy.k} | {concurrency} | {live_tok_s:.2f} | {tok_s:.2f} | "
            f"{tok_s / live_tok_s - 1:+.1%} | {live_accept_len:.2f} | {accept_len:.2f}",
            flush=True,
        )


if __name__ == "__main__":
    main()
