"""Speculative decoding on toy models, enumerated: what is the output's exact distribution?"""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import pairwise, product

import numpy as np

from dspark_sim.policies.policy import Policy
from dspark_sim.policies.protocol import Floats
from dspark_sim.profiles.profile import Profile
from dspark_sim.studies.audit.subject import Subject

Text = tuple[int, ...]
_TOKENS = (0, 1)
_GAMMA = 2
_RANDOM_TOYS = 12


@dataclass(frozen=True)
class Toy:
    """Both models look at the previous token alone. The text starts after token 0."""

    p: Floats  # [previous, next]: the target's
    q: Floats  # the drafter's
    confidence: Floats  # [slot, previous]
    step_ms: tuple[float, float, float]  # with 1, 2 and 3 tokens
    warm_up_steps: int = 0
    output_tokens: int = 2

    def chance_of(self, text: Text) -> float:
        return float(np.prod([self.p[pair] for pair in pairwise((0, *text))]))


# Appendix A of arXiv 2607.05147. Token 0 is its A.
APPENDIX_A = Toy(
    p=np.array([[0.7, 0.3]] * 2),
    q=np.array([[0.5, 0.5]] * 2),
    confidence=np.array([[0.8, 0.8], [0.9, 0.0]]),
    step_ms=(1 / 1.0, 1 / 0.5, 1 / 0.45),
    output_tokens=1,
)


def random_toys() -> Iterator[Toy]:
    rng = np.random.default_rng(0)
    for index in range(_RANDOM_TOYS):
        p, q = rng.dirichlet([1, 1], (2, 2))
        first, second = rng.uniform(0.1, 1), rng.uniform(0, 0.5)
        step_ms = (1.0, 1 + first, 1 + first + second)
        yield Toy(p, q, rng.uniform(0, 1, (_GAMMA, 2)), step_ms, warm_up_steps=index % 3 * 2)


def output_distribution(policy: Policy, toy: Toy, class_names: Sequence[str]) -> dict[Text, float]:
    tokens = list(range(1, policy.k + 4))
    ms = [*toy.step_ms, *(toy.step_ms[-1] * size for size in tokens[3:])]
    profile = Profile.model_validate({"version": 1, "verify": {"tokens": tokens, "ms": ms}})
    subject = Subject(policy, profile, 1, class_names)
    for step in range(toy.warm_up_steps):
        subject, _ = subject.after(_block(toy, policy, (0, step % 2)), np.array([step % 3]), _GAMMA)

    chances: dict[Text, float] = defaultdict(float)
    pending: list[tuple[Subject, Text, float]] = [(subject, (), 1.0)]
    while pending:
        subject, text, chance = pending.pop()
        if len(text) >= toy.output_tokens:
            chances[text[: toy.output_tokens]] += chance
        else:
            rounds = _rounds(subject, toy, anchor=text[-1] if text else 0)
            pending += [(later, text + more, chance * own) for later, more, own in rounds]
    return chances


def distance_from_target(chances: dict[Text, float], toy: Toy) -> float:
    """Total variation."""
    texts = product(_TOKENS, repeat=toy.output_tokens)
    return sum(abs(chances.get(text, 0.0) - toy.chance_of(text)) for text in texts) / 2


def _rounds(subject: Subject, toy: Toy, anchor: int) -> Iterator[tuple[Subject, Text, float]]:
    """Every way that a round can go: the policy after it, what it emits, and its chance."""
    for drafts in product(_TOKENS, repeat=_GAMMA):
        path = (anchor, *drafts)
        drafted = float(np.prod([toy.q[pair] for pair in pairwise(path)]))
        kept = [min(1.0, toy.p[pair] / toy.q[pair]) for pair in pairwise(path)] + [0.0]
        for accepted in range(_GAMMA + 1):
            if not (chance := drafted * float(np.prod(kept[:accepted])) * (1 - kept[accepted])):
                continue
            block = _block(toy, subject.policy, path)
            later, verified = subject.after(block, np.array([accepted]), _GAMMA)
            emitted = min(accepted, int(verified[0]))
            weights = toy.p[path[emitted]]
            if emitted < verified[0]:  # a rejection, so the correction comes from (p - q)+
                weights = np.maximum(weights - toy.q[path[emitted]], 0)
            for token in np.flatnonzero(weights).tolist():
                yield later, (*drafts[:emitted], token), chance * weights[token] / weights.sum()


def _block(toy: Toy, policy: Policy, path: Text) -> Floats:
    """A slot's confidence depends on the token before it. Slots beyond the toy's are hopeless."""
    own = [toy.confidence[slot, path[slot]] for slot in range(_GAMMA)]
    return np.array([[*own, *[0.0] * policy.k][: policy.k]])
