"""Fits the estimator's constants to the corpus: python benchmarks/calibrate.py

It writes the constants of the fit to all runs, which estimates use, and those of a fit without
each family of models, which `dspark-sim validate --case corpus` judges on that family.

Least squares on the simulator would take hours. It runs on a closed form of each run instead,
multiplied by the simulator's ratio to that closed form, which is renewed between rounds.
"""

import argparse
from collections import Counter
from functools import cache

import numpy as np
import yaml
from scipy.optimize import least_squares

from dspark_sim.profiles.estimate import drafts, timing
from dspark_sim.profiles.estimate.estimator import Replica
from dspark_sim.profiles.estimate.shard import Shard
from dspark_sim.profiles.estimate.timing import Constants
from dspark_sim.studies.validation.case import PUBLISHED
from dspark_sim.studies.validation.corpus_runs import public_runs

PRIOR = Constants()
SHARED = [name for name in Constants._fields if not name.endswith("_scale")]
# The groups, and the constants that each of their members multiplies.
GROUPS = {
    "engines": (
        ("vllm", "sglang", "trtllm", "atom"),
        ("floor_scale", "compute_scale", "request_us", "draft_pass_ms", "eager_layer_us"),
    ),
    "generations": (
        ("ampere", "hopper", "blackwell", "blackwell-rtx", "cdna3", "cdna4"),
        ("floor_scale", "compute_scale", "memory_scale"),
    ),
}
TTFT_WEIGHT = 0.3
OUTLIER = 0.05  # a log error beyond which a run counts for less
PULL = 0.012  # towards the prior, on the logarithm of a constant
GROUP_PULL = 0.03  # of a factor, towards 1


def stated(point):
    """The contents of constants.yaml. A point holds logarithms of ratios."""
    ratios = iter(np.exp(point))
    return {"shared": {name: getattr(PRIOR, name) * next(ratios) for name in SHARED}} | {
        group: {member: {name: next(ratios) for name in names} for member in members}
        for group, (members, names) in GROUPS.items()
    }


class Corpus:
    """Every run at once, as arrays."""

    def __init__(self, runs):
        self.runs, replica = runs, cache(Replica.of)
        self.replicas = [replica(run.deployment) for run in runs]
        profile = cache(lambda deployment: replica(deployment).profile())
        drafters = [self._drafter(*pair) for pair in zip(runs, self.replicas, strict=True)]

        def column(value_of):
            return np.array([value_of(run) for run in runs], dtype=float)

        def stacked(shards):
            return Shard(*np.array(shards, dtype=float).T.copy())

        self.shard = stacked([own.shard for own in self.replicas])
        self.draft = stacked(
            [r.draft_shard(d) for r, d in zip(self.replicas, drafters, strict=True)]
        )
        self.draft_tokens = np.array([own.tokens_per_request for own in drafters])
        self.reads_in_full = np.array([own.reads_in_full for own in drafters])
        kernels = [(own.deployment.engine, own.gpu.generation) for own in self.replicas]
        self.kernels = list(set(kernels))
        self.kernels_of_run = np.array([self.kernels.index(own) for own in kernels])
        self.family = np.array([run.family for run in runs])
        self.k = column(lambda run: run.policy.k)
        self.passes = column(lambda r: r.policy.drafter.passes(r.policy.k) if r.policy.k else 0)
        self.prompt = column(lambda run: run.input_tokens)
        self.accept_len = column(lambda run: run.accept_len)
        self.steps = column(lambda run: run.output_tokens) / self.accept_len
        self.context = column(lambda run: run.input_tokens + run.output_tokens / 2)
        self.budget = column(lambda run: run.step_tokens)
        self.prefill_first = column(lambda run: profile(run.deployment).prefill == "first")
        self.in_waves = column(lambda r: type(r.workload.output_tokens) is int and not r.policy.k)
        self.rate = column(lambda run: run.workload.rate or np.inf) / 1000
        self.requests = column(lambda run: run.workload.requests)
        clients = column(lambda run: run.workload.concurrency or run.workload.requests / 2)
        fitting = column(lambda run: run.kv_tokens(profile(run.deployment))) / self.context
        slots = np.minimum(fitting, column(lambda run: run.max_running))
        self.most = np.maximum(1, np.minimum(clients / self.shard.dp, slots))
        self.queued = np.maximum(0, clients / self.shard.dp / self.most - 1)
        # Otherwise TTFT is mostly a wait, which follows from limits that no source states.
        self.tells_ttft = (
            (self.most <= 16) & (self.queued == 0) & ((self.in_waves == 0) | (clients == 1))
        )
        self.measured = np.array([tpot_and_ttft(run, run.measured) for run in runs]).T
        is_closed = (self.queued == 0) & (self.requests >= 4 * clients) & (self.measured[1] > 0)
        self.may_be_in_step = is_closed & (self.in_waves == 1)
        self.ratio = np.ones_like(self.measured)

        # A deployment, and a source, of n times the runs counts only √n times as much.
        by_server = Counter(run.server for run in runs)
        weights = column(lambda run: by_server[run.server] ** -0.5)
        sources = np.array([run.source for run in runs])
        for source in set(sources):
            weights[sources == source] /= weights[sources == source].sum() ** 0.5
        self.weights = weights / weights.sum()

    @staticmethod
    def _drafter(run, replica):
        models, drafter = drafts.draft_models(replica.checkpoint), run.policy.drafter
        return models.get(drafter.method, models[drafter.kind]) if drafter else models["eagle"]

    def closed_form(self, point):
        """TPOT and TTFT in a steady state."""
        own = stated(point)
        table = np.array([timing.constants_in(own, *kernels) for kernels in self.kernels]).T
        c = Constants(*(row[self.kernels_of_run] if np.ptp(row) else row[0] for row in table))
        shard, window = self.shard, self.shard.window_tokens
        whole_ms, window_ms = timing.read_ms(shard, c)
        each_ms = timing.request_ms(shard, c) + whole_ms * self.context
        each_ms += window_ms * np.minimum(self.context, window)
        pass_read_ms = drafts.pass_read_ms(self.draft, shard, c, self.draft_tokens)
        each_ms += self.passes * pass_read_ms * self.context
        whole_ms, window_ms = timing.prefill_pair_ms(shard, c)
        pairs_ms = whole_ms * self.prompt / 2 + window_ms * np.minimum(self.prompt / 2, window)
        reading_ms = drafts.reading_ms_per_token(self.draft, c, self.reads_in_full) * (self.k > 0)

        def step_ms(batch):
            tokens, prefilled = batch * (self.k + 1), batch * self.prompt / self.steps
            chunk = np.maximum(self.prompt * np.where(self.in_waves, batch, 1), prefilled)
            chunk = np.minimum(chunk, self.budget)
            decode_ms = timing.forward_ms(shard, c, tokens)
            beside = 1 - self.prefill_first
            chunk_ms = timing.forward_ms(shard, c, chunk + beside * tokens)
            prefill_ms = (chunk_ms - beside * decode_ms) / chunk + pairs_ms + reading_ms
            draft_ms = drafts.pass_ms(self.draft, shard, c, batch, self.draft_tokens)
            stalls = (1 - 1 / batch) * np.where(self.in_waves * self.prefill_first, 0.5, 1)
            ms = decode_ms + c.step_ms + batch * each_ms + self.passes * draft_ms
            ms += tokens * reading_ms + stalls * prefilled * prefill_ms
            return ms, np.maximum(chunk_ms, self.prompt * prefill_ms)

        batch = np.where(np.isinf(self.rate), self.most, 1)
        for _ in range(4):  # by Little's law, for open loops
            ms, first_ms = step_ms(batch)
            batch = np.minimum(self.most, 1 + self.rate * self.steps * ms)
        ttft_ms = c.frontend_ms + first_ms + ms * (1 + self.queued * self.steps)
        return np.array([ms / self.accept_len, ttft_ms])

    def simulate(self, point):
        own = stated(point)
        profiles, results = {}, []
        for run, replica in zip(self.runs, self.replicas, strict=True):
            if run.deployment not in profiles:
                profiles[run.deployment] = replica.profile(own)
            results.append(tpot_and_ttft(run, run.simulate(profiles[run.deployment])))
        self.ratio = np.array(results).T / self.closed_form(point)

    def errors(self, point):
        return np.log(self.closed_form(point) * self.ratio / self.measured)

    def fitted_errors(self, point):
        """Requests of one length may or may not move in step, and no source says which. That
        shifts time between TTFT and TPOT, so the two are then fitted as one latency."""
        predicted = self.closed_form(point) * self.ratio
        errors = np.log(predicted / self.measured)
        outputs = self.steps * self.accept_len - 1
        whole = [ttft + outputs * tpot for tpot, ttft in (predicted, self.measured)]
        errors[0] = np.where(self.may_be_in_step, np.log(whole[0] / whole[1]), errors[0])
        return np.nan_to_num(errors)

    def fit(self, point, without=None, rounds=20):
        weights = np.sqrt(self.weights * (self.family != without)) * np.ones((2, 1))
        weights[1] *= TTFT_WEIGHT * self.tells_ttft
        pull = np.where(np.arange(len(point)) < len(SHARED), PULL, GROUP_PULL)

        def residuals(point):
            errors = self.fitted_errors(point)
            softened = errors / (1 + (errors / OUTLIER) ** 2) ** 0.25
            return np.concatenate([(weights * softened).ravel(), pull * point])

        most = [-np.log(getattr(PRIOR, n)) if n.endswith("_share") else np.inf for n in SHARED]
        bounds = (-np.inf, most + [np.inf] * (len(point) - len(SHARED)))
        return least_squares(residuals, point, bounds=bounds, max_nfev=rounds, ftol=3e-4).x


def tpot_and_ttft(run, metrics):
    return metrics[run.tpot_metric], metrics.get("mean_ttft_ms", np.nan)


def start():
    return np.zeros(
        len(SHARED) + sum(len(members) * len(names) for members, names in GROUPS.values())
    )


def rounded(value):
    if isinstance(value, dict):
        return {key: rounded(own) for key, own in value.items()}
    return float(f"{value:.3g}")


def coverage(replicas):
    """What an estimate is compared with, to say if it lies outside."""
    active = [own.checkpoint.architecture.active_params for own in replicas]
    kernels = {(own.deployment.engine, own.gpu.generation) for own in replicas}
    return {
        "gpus": sorted({own.gpu.name for own in replicas}),
        "generations_by_engine": {
            engine: sorted(generation for own, generation in kernels if own == engine)
            for engine in GROUPS["engines"][0]
        },
        "most_gpus": max(own.layout.gpus for own in replicas),
        "active_params": [min(active), max(active)],
    }


def write(point, held_out, covered):
    heading = "# Written by benchmarks/calibrate.py. "
    for path, what, fields in (
        (
            timing.CONSTANTS,
            "Fitted to the whole corpus.",
            rounded(stated(point)) | {"coverage": covered},
        ),
        (
            PUBLISHED / "corpus-constants.yaml",
            "Each set was fitted without the family that it is named for.",
            {str(family): rounded(stated(own)) for family, own in held_out.items()},
        ),
    ):
        text = yaml.safe_dump(fields, sort_keys=False, default_flow_style=None, width=96)
        path.write_text(f"{heading}{what}\n{text}")


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rounds", type=int, default=2, help="of simulating the corpus")
    rounds = parser.parse_args().rounds
    corpus = Corpus(public_runs())
    point = corpus.fit(start())
    for _ in range(rounds):
        corpus.simulate(point)
        point = corpus.fit(point)
        median = np.median(np.abs(np.expm1(corpus.errors(point)[0])))
        print(f"Median error in TPOT on the runs that were fitted: {median:.1%}")
    # Each starts from the prior, so that nothing of its family reaches it through the start.
    held_out = {family: corpus.fit(start(), family) for family in sorted(set(corpus.family))}
    write(point, held_out, coverage(corpus.replicas))
    print("Now run: dspark-sim validate --case corpus")


if __name__ == "__main__":
    main()
