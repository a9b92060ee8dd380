"""Does replay predict live speculative decoding? Usage: replay.py TARGET DRAFTER PROMPT_FILE…

For each policy, the live loop answers the prompts. A dense trace is then recorded over its own
outputs, and simulated. Greedy outputs are also compared with the target's, decoded alone.
"""

import argparse
from operator import eq
from pathlib import Path

import numpy as np

from dspark_sim.measure.live import LiveLoop, replay_errors, run_trial
from dspark_sim.measure.loading import choose_hardware
from dspark_sim.measure.models import load_pair
from dspark_sim.measure.prompts import choose_prompts, read_prompt_files
from dspark_sim.measure.ragged import RaggedModel
from dspark_sim.policies.dspark import Dspark
from dspark_sim.policies.fixed import Fixed, Mtp
from dspark_sim.policies.table import new_rule
from dspark_sim.policies.threshold import Threshold
from dspark_sim.profiles.profile import Profile

LONGEST_PROMPT_TOKENS = 160
POLICIES = {
    "mtp-1": Mtp(1),
    "fixed-4": Fixed(4),
    "threshold": Threshold(7, threshold=0.4),
    "sync": Dspark(7, lag=0),
    "lag-2": Dspark(7, lag=2),
    "lag-1": Dspark(7, lag=1),
}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("models", nargs=2)
    parser.add_argument("prompts", nargs="+", type=Path)
    parser.add_argument("--policy", action="append", choices=POLICIES)
    parser.add_argument("--trials", type=int, default=8)
    parser.add_argument("--requests", type=int, default=10, help="in each trial")
    parser.add_argument("--concurrency", type=int, default=8)
    parser.add_argument("--new-tokens", type=int, default=80)
    parser.add_argument("--temperature", type=float, default=1.0)
    parser.add_argument("--precision", default="auto")
    options = parser.parse_args()

    pair = load_pair(
        *options.models, options.temperature, choose_hardware("auto", options.precision)
    )
    prompts = read_prompt_files([(path.stem, path) for path in options.prompts])
    prompts = [own for own in prompts if len(pair.encode(own.text)) <= LONGEST_PROMPT_TOKENS]
    prompts = choose_prompts(prompts, options.trials * options.requests, seed=0)
    groups = [
        [pair.encode(own.text) for own in prompts[i :: options.trials]]
        for i in range(options.trials)
    ]
    rng, alone = np.random.default_rng(0), []
    for group in groups if options.temperature == 0 else ():
        alone += [own.tokens for own in pair.target.generate(group, options.new_tokens, rng, int)]
    longest_tokens = LONGEST_PROMPT_TOKENS + options.new_tokens + 8
    engine = RaggedModel(pair.target.model, longest_tokens)
    engine.allocate(options.concurrency, longest_tokens)
    # Steep enough that the scheduler trims. It only steers the policy; nothing is timed.
    verify = {"tokens": [1, 1 + 12 * options.concurrency], "ms": [10, 30]}
    profile = Profile.model_validate({"version": 1, "verify": verify})

    print("policy | tokens | accepted live | replay's error | verified live | replay's error")
    for name in options.policy or POLICIES:
        policy = POLICIES[name]
        rule = new_rule(
            policy, policy.planner(profile, 8 * options.concurrency, options.concurrency)
        )
        loop = LiveLoop(pair, engine, rule, options.new_tokens, rng)
        trials = [run_trial(loop, policy, profile, group) for group in groups]
        outputs = [output for trial in trials for output in trial.outputs]
        live = np.mean([trial.live for trial in trials], axis=0)
        cells = [name, f"{sum(map(len, outputs)):,}"]
        for length, (error, ci95) in zip(live, replay_errors(trials), strict=True):
            cells += [f"{length:.3f}", f"{error:+.2%} ± {ci95:.2%}"]
        if alone:
            cells.append(f"{sum(map(eq, outputs, alone))} of {len(alone)} equal the target's own")
        print(" | ".join(cells), flush=True)


if __name__ == "__main__":
    main()
