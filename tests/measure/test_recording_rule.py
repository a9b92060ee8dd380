"""The recorder's rows against live speculative sampling, on toy models that can be enumerated."""

from collections import Counter
from itertools import product

import numpy as np
import pytest
from scipy.stats import chi2

torch = pytest.importorskip("torch")

from dspark_sim.measure.record import _draft_given_output, record_blocks

GAMMA, ROWS = 3, 60_000
# Both models look at the previous token only.
P = np.array([[0.6, 0.3, 0.1], [0.2, 0.2, 0.6], [0.35, 0.4, 0.25]])
Q = np.array([[0.3, 0.3, 0.4], [0.5, 0.15, 0.35], [0.2, 0.7, 0.1]])
CONFIDENCE = np.array([0.25, 0.5, 0.75], dtype=np.float32)  # it gives away the previous draft


class ToyDrafter:
    def read(self, tokens, features, first_anchor):
        pass

    def begin(self, anchors):
        pass

    def advance(self, previous):
        return torch.tensor(Q).log()[previous], torch.tensor(CONFIDENCE)[previous]


def live_distribution(anchor):
    """P(confidences, accepted, next anchor) of one live round: draft first, then verify."""
    joint = Counter()
    for drafts in product(range(3), repeat=GAMMA):
        path = (anchor, *drafts)
        chance = np.prod([Q[path[k], path[k + 1]] for k in range(GAMMA)])
        confidences = tuple(CONFIDENCE[list(path[:-1])])
        for accepted, previous in enumerate(path):
            accept, own = 0.0, P[previous]
            if accepted < GAMMA:
                accept = min(1, P[previous, drafts[accepted]] / Q[previous, drafts[accepted]])
                own = np.maximum(P[previous] - Q[previous], 0)
            for token, share in enumerate(own / own.sum()):
                joint[confidences, accepted, token] += chance * (1 - accept) * share
            chance *= accept
    return +joint


def record(text, target_probs, temperature):
    arguments = (torch.tensor(target_probs, dtype=torch.float32), GAMMA, temperature)
    return record_blocks(
        ToyDrafter(), torch.tensor(text), None, 1, *arguments, np.random.default_rng(1)
    )


def agreement_with_live_sampling():
    """The p-value of a chi-squared test; 0 if the recorder wrote a row that cannot happen live."""
    text = [0]
    for level in np.random.default_rng(0).random(ROWS):
        text.append(int(np.searchsorted(P[text[-1]].cumsum(), level)))
    accepted, confidence = record(text, P[text[:-1]], temperature=1.0)

    response, seen = text[1:], [Counter() for _ in P]
    for row in range(0, ROWS - GAMMA - 1, GAMMA + 1):  # far enough apart to be independent
        next_anchor = response[row + accepted[row] + 1]
        seen[response[row]][tuple(confidence[row]), accepted[row], next_anchor] += 1
    statistic = freedom = 0
    for anchor, counts in enumerate(seen):
        live = live_distribution(anchor)
        if set(counts) - set(live):
            return 0.0
        expected = {outcome: chance * counts.total() for outcome, chance in live.items()}
        statistic += sum((counts[outcome] - mean) ** 2 / mean for outcome, mean in expected.items())
        freedom += len(live) - 1
    return chi2.sf(statistic, freedom)


def test_rows_are_distributed_as_live_rounds():
    assert agreement_with_live_sampling() > 0.01


@pytest.mark.parametrize("forced_from", ["the rejected draft", "the draft after it"])
def test_a_teacher_forced_tail_is_caught(monkeypatch, forced_from):

    def teacher_forced(q, p, emitted, surviving, rng):
        drafts, kept = _draft_given_output(q, p, emitted, surviving, rng)
        if forced_from == "the rejected draft":
            return emitted, kept
        return torch.where(surviving, drafts, emitted), kept

    monkeypatch.setattr("dspark_sim.measure.record._draft_given_output", teacher_forced)
    assert agreement_with_live_sampling() < 1e-9


def test_greedy_accepts_the_leading_drafts_that_equal_the_output():
    """The drafter's choices are 0 -> 2, 1 -> 0 and 2 -> 1."""
    text = [0, 0, 2, 1, 1, 0, 2, 1, 0, 2]
    accepted, confidence = record(text, np.eye(3)[text[1:]], temperature=0.0)
    assert accepted.tolist() == [2, 1, 0, 3, 3, 3, 2, 1, 0]
    assert confidence[2].tolist() == CONFIDENCE[[1, 0, 2]].tolist()
