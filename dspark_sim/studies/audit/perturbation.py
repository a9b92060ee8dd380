"""Change what depends on a draft, and see whether that draft's admission changes."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import product

import numpy as np

from dspark_sim.errors import InputError
from dspark_sim.policies.policy import Policy
from dspark_sim.policies.protocol import Floats, Integers
from dspark_sim.profiles.profile import Profile
from dspark_sim.studies.audit.subject import Subject

_BATCH_SIZES = (1, 2, 5, 24, 256)
_MOST_REQUESTS = 1024
_STEPS = 12
_LATE_BATCH_SIZE, _LATE_STEPS = 2, 200  # for a policy that behaves only while it warms up
_NEARLY = 1e-3  # a confidence of exactly 1 would tie a draft with the one before it


@dataclass(frozen=True)
class Perturbations:
    trials: int
    leaks: int
    example: str  # of the first leak


def perturb(
    policy: Policy, profiles: Sequence[Profile], class_names: Sequence[str], concurrency: int
) -> Perturbations:
    """On `profiles`, and on made-up ones: steep, stepped and jagged."""
    rng = np.random.default_rng(0)
    verdicts: list[str] = []
    sizes = sorted({*_BATCH_SIZES, min(concurrency, _MOST_REQUESTS)})
    for requests, shape in product(sizes, range(len(profiles) + 3)):
        tables = [*profiles, *_made_up_profiles(requests, policy.k, rng)]
        subject = Subject(policy, tables[shape], requests, class_names)
        steps = _STEPS + _LATE_STEPS * (requests == _LATE_BATCH_SIZE)
        for step in range(steps):
            subject.prefills = int(step % 3 == 2)
            ease = rng.uniform(0.5, 4, (requests, 1))
            confidence = rng.beta(ease, 0.8, (requests, policy.k))
            accepted = np.cumprod(rng.random(confidence.shape) < confidence, axis=1).sum(axis=1)
            later, drafts = subject.after(confidence, accepted)
            if not _STEPS <= step < steps - _STEPS:
                _check_repeatable(subject, confidence, accepted, drafts)
                verdicts += _trials(subject, confidence, accepted, drafts, rng)
            subject = later
    leaks = [verdict for verdict in verdicts if verdict]
    return Perturbations(len(verdicts), len(leaks), leaks[0] if leaks else "")


def _trials(
    subject: Subject,
    confidence: Floats,
    accepted: Integers,
    drafts: Integers,
    rng: np.random.Generator,
) -> Iterator[str]:
    """For each trial, what leaked, if anything did.

    A draft decides its own fate, and the confidences after it. Those at the edge of the verified
    prefix are the likeliest to leak.
    """
    k = subject.policy.k
    request = int(rng.integers(subject.requests))
    edge = int(drafts[request])
    for draft in sorted({edge, edge + 1, int(rng.integers(k + 1))} - {0, k + 1}):
        for goes_well in (False, True):
            changed, changed_accepted = confidence.copy(), accepted.copy()
            changed[request, draft:] = abs(goes_well - _NEARLY)
            if accepted[request] >= draft - 1:
                changed_accepted[request] = k if goes_well else draft - 1
            now = int(subject.after(changed, changed_accepted)[1][request])
            yield (
                f"in a batch of {subject.requests}, a request with confidences "
                f"{confidence[request].round(2).tolist()} verified {edge} drafts. With draft "
                f"{draft} {'accepted' if goes_well else 'rejected'} and every later confidence "
                f"near {goes_well:d}, it verified {now}."
                if (now >= draft) != (edge >= draft)
                else ""
            )


def _check_repeatable(
    subject: Subject, confidence: Floats, accepted: Integers, drafts: Integers
) -> None:
    if (script := subject.policy.script) and (
        subject.after(confidence, accepted)[1] != drafts
    ).any():
        raise InputError(
            f"policy '{script.name}' answers the same step in two ways, so it cannot be audited. "
            "Keep its state, a seeded random generator included, in its own attributes."
        )


def _made_up_profiles(requests: int, k: int, rng: np.random.Generator) -> Iterator[Profile]:
    tokens = np.arange(1, requests * (k + 1) + 3)
    slope = rng.uniform(0.1, 0.5) / requests
    stair = int(rng.integers(2, 2 * requests + 2))
    for cost in (
        tokens,
        stair * np.ceil(tokens / stair),
        np.cumsum(rng.exponential(1, len(tokens)) ** 2),
    ):
        verify = {"tokens": tokens.tolist(), "ms": (10 * (1 + slope * cost)).tolist()}
        yield Profile.model_validate({"version": 1, "verify": verify})
