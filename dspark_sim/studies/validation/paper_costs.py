"""Profiles for the DSpark paper's production clusters, from the MTP-1 line of its Figure 7."""

from typing import Any

import numpy as np
from numpy.typing import NDArray
from scipy.optimize import nnls

from dspark_sim.files.bundled import bundled
from dspark_sim.profiles.costs import Floats, interpolate, verify_ms
from dspark_sim.profiles.files import read_profile
from dspark_sim.profiles.profile import Profile
from dspark_sim.studies.validation.case import published

GAMMA = 5
_TABLE_GAMMA = 7  # of the drafter that the published table timed
_BACKBONE_LAYERS = 5  # against MTP's one
_REQUESTS = 2 ** np.arange(10)
_TOKENS = np.unique(np.rint(2 ** np.arange(0, 12.1, 0.5))).astype(np.int64)


def paper_profile(model: str, mtp_accept_len: float, charge_drafts: bool = True) -> Profile:
    """Per GPU. A point of the line is a step of 2 tokens a request, MTP's own pass included."""
    line = published("paper-figure-7").query(f"model == '{model}' and arm == 'MTP-1'")
    speed = line["tok_s_per_user"].to_numpy()
    requests = line["tok_s_per_gpu"].to_numpy() / speed
    block_share, mtp_share = (charge_drafts * share for share in _draft_shares(_REQUESTS))
    target_ms = 1000 * mtp_accept_len / speed / (1 + np.interp(requests, _REQUESTS, mtp_share))

    weights, _ = nnls(_shapes(2 * requests) / target_ms[:, None], np.ones(len(requests)))
    error = np.abs(_shapes(2 * requests) @ weights / target_ms - 1).max()
    at_requests = _shapes(2.0 * _REQUESTS) @ weights
    return Profile.model_validate(
        {
            "version": 1,
            "gpus": 1,
            "verify": {"tokens": _TOKENS.tolist(), "ms": _ms(_shapes(1.0 * _TOKENS) @ weights)},
            "draft": {
                kind: {"requests": _REQUESTS.tolist(), "ms": _ms(share * at_requests)}
                for kind, share in (("block", block_share), ("autoregressive", mtp_share))
            },
            "provenance": {
                "kind": "fitted",
                "model": f"DeepSeek-{model}",
                "source": "a + b log(tokens) + c tokens, fitted to the MTP-1 line of Figure 7 of "
                f"arXiv 2607.05147 to within {error:.1%}, for an accepted length of "
                f"{mtp_accept_len}. The paper does not disclose its hardware.",
                "caveats": [
                    "This is one GPU's share of a decode pool, with assumed inputs. It serves to "
                    "check the paper's figures against each other, not to size a fleet.",
                    f"The line covers steps of up to {2 * requests.max():,.0f} tokens. It cannot "
                    "tell cost per request from cost per token, so all is put down to tokens.",
                    "Drafting costs the share of a step that it has in v4-flash-b300, scaled to 5 "
                    "drafts; MTP costs one of that drafter's five layers, on 2 tokens.",
                ],
            },
        }
    )


def _draft_shares(requests: NDArray[np.int64]) -> tuple[Floats, Floats]:
    """DSpark's and MTP's time over that of a target step of 2 tokens a request."""
    table = read_profile(bundled("profile")["v4-flash-b300"])
    assert table.draft.block is not None
    sizes = [_TABLE_GAMMA * count for count in table.draft.block.requests]  # tokens in its pass
    block_ms, two_token_ms = (
        interpolate(sizes, table.draft.block.ms, n * requests) for n in (GAMMA, 2)
    )
    target_ms = verify_ms(table, 2 * requests)
    return block_ms / target_ms, two_token_ms / _BACKBONE_LAYERS / target_ms


def _shapes(tokens: NDArray[Any]) -> Floats:
    """The logarithm stands for experts whose weights are read once any token is routed to them."""
    return np.stack([np.ones_like(tokens), np.log(tokens), tokens], axis=1)


def _ms(values: Floats) -> list[float]:
    return list(values.round(3).tolist())
