"""The work of a recording, cut into batches that are stored as they finish."""

import io
import zipfile
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from dspark_sim.errors import InputError
from dspark_sim.files.writing import write_bytes
from dspark_sim.measure.drafters.draft_model import DraftModel
from dspark_sim.measure.drafters.interface import Drafter
from dspark_sim.measure.models import ModelPair
from dspark_sim.measure.prompts import STAGES, Prompt
from dspark_sim.measure.sampling import distribution, draw, uniforms

ANCHORS_PER_PASS = 192  # bounds memory: a pass holds a few [anchors, vocabulary] arrays


def record_blocks(
    drafter: Drafter,
    tokens: Tensor,
    features: Tensor,
    prompt_tokens: int,
    target_probs: Tensor,
    gamma: int,
    temperature: float,
    rng: np.random.Generator,
) -> tuple[NDArray[np.int64], NDArray[np.float32]]:
    """Accepted drafts [T] and confidences [T, gamma] for the T tokens after the prompt.

    `target_probs[t]` is the distribution that the response's token t was drawn from.
    """
    response = tokens[prompt_tokens:]
    drafter.read(tokens, features, prompt_tokens)
    accepted, confidence = [], []
    for anchors in torch.split(torch.arange(len(response), device=tokens.device), ANCHORS_PER_PASS):
        drafter.begin(prompt_tokens + anchors)
        drafts = response[anchors]
        surviving = torch.ones_like(anchors, dtype=torch.bool)
        survived, slot_confidences = [], []
        for slot in range(1, gamma + 1):
            logits, slot_confidence = drafter.advance(drafts)
            surviving = surviving & (anchors + slot < len(response))
            position = (anchors + slot).clamp(max=len(response) - 1)
            drafts, surviving = _draft_given_output(
                distribution(logits, temperature),
                target_probs[position],
                response[position],
                surviving,
                rng,
            )
            survived.append(surviving)
            slot_confidences.append(slot_confidence)
        accepted.append(torch.stack(survived, dim=1).sum(dim=1))
        confidence.append(torch.stack(slot_confidences, dim=1))
    return torch.cat(accepted).cpu().numpy(), torch.cat(confidence).float().cpu().numpy()


def _draft_given_output(
    q: Tensor, p: Tensor, emitted: Tensor, surviving: Tensor, rng: np.random.Generator
) -> tuple[Tensor, Tensor]:
    """Draw each block's draft, and whether it survives, given the token that the target emitted.

    The emitted token was the accepted draft with probability min(1, q/p). If it was not, the
    rejected draft came from (q - p)+. A block that has already failed runs on freely from q:
    feeding it the target's tokens instead would leak the outcome into later confidences.
    """
    rows = torch.arange(len(q), device=q.device)
    kept = surviving & (uniforms(len(q), rng, q.device) * p[rows, emitted] < q[rows, emitted])
    rejected, free = surviving & ~kept, ~surviving
    drafts = emitted.clone()
    drafts[rejected] = draw((q[rejected] - p[rejected]).clamp(min=0), rng)
    drafts[free] = draw(q[free], rng)
    return drafts, kept


Arrays = dict[str, NDArray[Any]]
OnProgress = Callable[[str, int, int], None]  # stage, rows done, rows wanted

BATCH_FILES = [f"{stage}*.npz" for stage in STAGES]


@dataclass(frozen=True)
class BatchRecorder:
    """Each batch has a random stream of its own, so a resumed recording equals an unbroken one."""

    pair: ModelPair
    folder: Path
    gamma: int
    max_new_tokens: int
    batch_size: int
    seed: int
    on_progress: OnProgress

    def run_stage(self, stage: str, prompts: Sequence[Prompt], rows: int) -> Arrays:
        """Record batches until there are `rows` rows or no prompts. Returns them joined."""
        batches: list[Arrays] = []
        rows_done, rows_shown = 0, 0.0

        def advance(share_of_a_row: float) -> None:
            nonlocal rows_shown
            rows_shown += share_of_a_row
            self.on_progress(stage, int(rows_shown), rows)

        for index, first in enumerate(range(0, len(prompts), self.batch_size)):
            rows_shown = float(rows_done)
            path = self.folder / f"{stage}-{index:05}.npz"
            if not path.exists():
                rng = np.random.default_rng([self.seed, STAGES.index(stage), index])
                batch = self._record(stage, prompts[first : first + self.batch_size], rng, advance)
                save_arrays(path, batch)
            batches.append(load_arrays(path))
            rows_done += int(batches[-1]["length"].sum())
            self.on_progress(stage, rows_done, rows)
            if rows_done >= rows:
                break
        return {key: np.concatenate([batch[key] for batch in batches]) for key in batches[0]}

    def _record(
        self,
        stage: str,
        prompts: Sequence[Prompt],
        rng: np.random.Generator,
        advance: Callable[[float], None],
    ) -> Arrays:
        target, drafter = self.pair.target, self.pair.drafter
        encoded = [self.pair.encode(prompt.text) for prompt in prompts]
        # A row is half done when its token is written, and done when it is scored.
        responses = target.generate(
            encoded, self.max_new_tokens, rng, lambda n: advance(n / 2), self.pair.target_layers
        )
        scored: list[Arrays] = []
        for prompt, response in zip(encoded, responses, strict=True):
            tokens = torch.tensor(prompt + response.tokens, device=target.model.device)
            probs = distribution(torch.stack(response.logits).to(tokens.device), target.temperature)
            if stage == "head":
                assert isinstance(drafter, DraftModel)
                features, overlap = drafter.training_rows(tokens, probs)
                scored.append({"features": features.numpy(), "overlap": overlap.numpy()})
            else:
                text = (tokens, torch.cat(response.features).to(tokens.device), len(prompt))
                accepted, confidence = record_blocks(
                    drafter, *text, probs, self.gamma, target.temperature, rng
                )
                scored.append({"accepted": accepted, "confidence": confidence})
            advance(len(response.tokens) / 2)
        return {
            "domain": np.array([prompt.domain for prompt in prompts]),
            "length": np.array([len(response.tokens) for response in responses]),
            **{key: np.concatenate([rows[key] for rows in scored]) for key in scored[0]},
        }


def save_arrays(path: Path, arrays: Arrays) -> None:
    buffer = io.BytesIO()
    np.savez(buffer, allow_pickle=False, **arrays)
    write_bytes(path, buffer.getvalue())


def load_arrays(path: Path) -> Arrays:
    try:
        with np.load(path, allow_pickle=False) as archive:
            return dict(archive)
    except (OSError, ValueError, EOFError, zipfile.BadZipFile):
        raise InputError(f"{path}: is damaged. Delete it, and it is recorded again.") from None
