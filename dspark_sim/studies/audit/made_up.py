"""Checks on made-up steps: perturbing them on odd cost tables, and enumeration on toy models."""

import copy
import math
from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import partial
from itertools import pairwise, product

import numpy as np

from dspark_sim.errors import InputError
from dspark_sim.policies import protocol
from dspark_sim.policies.policy import Policy
from dspark_sim.policies.protocol import Floats, Integers, Outcome, Step
from dspark_sim.policies.python import CheckedPolicy, PythonPolicy, describe
from dspark_sim.policies.table import ask_rule, new_rule
from dspark_sim.profiles.costs import Batch, step_cost
from dspark_sim.profiles.profile import Profile

_PROMPT_TOKENS = 100


class Subject:
    def __init__(
        self, policy: Policy, profile: Profile, requests: int, class_names: Sequence[str] = ("",)
    ) -> None:
        self.policy, self.requests = policy, requests
        self.prefills = 0  # 0 or 1: a further request in the next step, with one token
        self._limits = (requests * (policy.k + 1) + 1, requests + 1)
        self._rule = new_rule(policy, policy.planner(profile, *self._limits))
        self.script = CheckedPolicy(policy) if isinstance(policy, PythonPolicy) else None
        self._class_names = np.resize(class_names, requests)
        self._blocks: list[Floats] = []
        self._generated, self._now_ms = np.ones(requests, dtype=np.int64), 0.0

    def after(
        self, confidence: Floats, accepted: Integers, most_drafts: int | None = None
    ) -> tuple["Subject", Integers]:
        """A copy that has lived through one more step, and the drafts that it verified.

        `accepted` is what would be accepted of whole blocks. Only an oracle is shown it.
        """
        later = copy.copy(self)
        offered = np.full(self.requests, min(self.policy.k, most_drafts or self.policy.k))
        if self.policy.sees_outcomes:
            confidence = (accepted[:, None] > np.arange(self.policy.k)).astype(np.float64)
        later._blocks = [*self._blocks, confidence]
        if self.script is None:
            later._rule = self._rule._replace(memory=self._rule.memory.copy())
            rounds = list(zip(*later._blocks[-1 - self.policy.lag :], strict=True))
            return later, ask_rule(later._rule, rounds, offered, self.prefills, accepted)

        later.script = script = copy_of(self.script)
        drafted = script.draft_length(self._batch)
        offered = np.minimum(offered, drafted)
        drafts, _ = script.decide(partial(self._view, offered), confidence[:, :drafted], offered)
        step_ms = float(self._step_ms(drafted)[self.requests + self.prefills + drafts.sum()])
        accepted = np.minimum(accepted, drafts)
        later._generated, later._now_ms = self._generated + accepted + 1, self._now_ms + step_ms
        if script.observes:
            script.observe(Outcome(drafts.copy(), accepted, step_ms))
        return later, drafts

    def _batch(self) -> protocol.Batch:
        count, lengths = self.requests, range(self.policy.k + 1)
        return protocol.Batch(
            request=np.arange(count),
            generated_tokens=self._generated.copy(),
            context_tokens=_PROMPT_TOKENS + self._generated - 1,
            running=count + self.prefills,
            waiting=0,
            free_kv_tokens=math.inf,
            max_tokens=self._limits[0],
            ms_by_length=np.array([self._step_ms(k)[count * (k + 1)] for k in lengths]),
            catch_up_ms=0.0,
        )

    def _view(self, offered: Integers, confidence: Floats, made: Integers | None) -> Step:
        count, step_ms = self.requests, self._step_ms(confidence.shape[1])
        lone_tok_s = 1000 / step_ms[count]
        return Step(
            confidence=confidence.copy(),
            offered=offered.copy() if made is None else np.minimum(offered, made),
            request=np.arange(count),
            request_class=self._class_names.copy(),
            speed_floor=lone_tok_s * np.resize([2.0, 0.5, 0.0, 4.0], count),  # some are behind
            age_ms=np.full(count, self._now_ms + step_ms[count]),
            decoding_ms=np.full(count, self._now_ms),
            generated_tokens=self._generated.copy(),
            context_tokens=_PROMPT_TOKENS + self._generated - 1,
            rounds=np.full(count, len(self._blocks)),
            number=len(self._blocks) + 1,
            now_ms=self._now_ms,
            requests=count + self.prefills,
            base_tokens=count + self.prefills,
            certain_tokens=count + self.prefills,
            step_ms=step_ms,
            draft_ms=float(self._step_ms(self.policy.k)[count] - self._step_ms(0)[count]),
            catch_up_ms=0.0,
        )

    def _step_ms(self, drafted: int) -> Floats:
        tokens = np.arange(self._limits[0] + 1)
        return np.asarray(
            step_cost(self._rule.planner, Batch(self.requests, drafted), tokens).total_ms
        )


def copy_of(script: CheckedPolicy) -> CheckedPolicy:
    try:
        return copy.deepcopy(script)
    except Exception as error:  # the policy's own state may hold anything
        raise InputError(
            f"policy '{script.name}' cannot be copied ({describe(error)}), so it cannot be "
            "asked twice. Keep open files and the like out of its attributes."
        ) from None


def not_repeatable(script: CheckedPolicy) -> InputError:
    return InputError(
        f"policy '{script.name}' answers the same step in two ways, so it cannot be audited. "
        "Keep its state, a seeded random generator included, in its own attributes."
    )


_BATCH_SIZES = (1, 2, 5, 24, 256)
_MAX_REQUESTS = 1024
_STEPS = 12
_LATE_BATCH_SIZE, _LATE_STEPS = 2, 200  # for a policy that behaves only while it warms up
NEARLY = 1e-3  # a confidence of exactly 1 would tie a draft with the one before it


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
    sizes = sorted({*_BATCH_SIZES, min(concurrency, _MAX_REQUESTS)})
    for requests, shape in product(sizes, range(len(profiles) + 3)):
        tables = [*profiles, *_made_up_profiles(requests, policy.k, rng)]
        subject = Subject(policy, tables[shape], requests, class_names)
        steps = _STEPS + _LATE_STEPS * (requests == _LATE_BATCH_SIZE)
        for step in range(steps):
            subject.prefills = int(step % 3 == 2)
            skill = rng.uniform(0.5, 4, (requests, 1))
            confidence = rng.beta(skill, 0.8, (requests, policy.k))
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
            changed[request, draft:] = abs(goes_well - NEARLY)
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
    if (script := subject.script) and (subject.after(confidence, accepted)[1] != drafts).any():
        raise not_repeatable(script)


def _made_up_profiles(requests: int, k: int, rng: np.random.Generator) -> Iterator[Profile]:
    tokens = np.arange(1, requests * (k + 1) + 3)
    slope = rng.uniform(0.1, 0.5) / requests
    graph = int(rng.integers(2, 2 * requests + 2))
    for cost in (
        tokens,
        graph * np.ceil(tokens / graph),
        np.cumsum(rng.exponential(1, len(tokens)) ** 2),
    ):
        verify = {"tokens": tokens.tolist(), "ms": (10 * (1 + slope * cost)).tolist()}
        yield Profile.model_validate({"version": 1, "verify": verify})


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
