"""Recording a calibrated, dense trace from a target, a drafter and prompts.

The target writes each response, and the drafter then drafts a block at every token of it. The
work is cut into batches, which are stored as they finish.
"""

from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from dspark_sim.errors import InputError
from dspark_sim.measure import OnProgress, loading
from dspark_sim.measure.drafters.draft_model import ConfidenceHead, DraftModel, train_head
from dspark_sim.measure.loading import Hardware, choose_hardware, public_name, versions
from dspark_sim.measure.models import Drafter, ModelPair, load_pair
from dspark_sim.measure.ngram import Lookup, fit_confidence
from dspark_sim.measure.prompts import (
    STAGES,
    Prompt,
    read_prompt_files,
    split_prompts,
    starter_prompt_files,
    usable_prompts,
)
from dspark_sim.measure.sampling import distribution, draw, uniforms
from dspark_sim.measure.storage import Arrays, digest, load_arrays, open_work_folder, save_arrays
from dspark_sim.measure.target import Target
from dspark_sim.provenance import Provenance
from dspark_sim.traces.calibration import fit_temperatures, with_temperatures
from dspark_sim.traces.trace import Trace

ANCHORS_PER_PASS = 192  # bounds memory: a pass holds a few [anchors, vocabulary] arrays
BATCH_FILES = [f"{stage}*.npz" for stage in STAGES]
_MAX_FIT_ROWS = 12_000  # for the confidence head, and again for the temperatures

_STARTER_CAVEAT = (
    "Its prompts are the short, model-written ones that come with dspark-sim. Acceptance depends "
    "on the traffic: record with --prompts of your own."
)
_LOOKUP_CAVEAT = (
    "N-gram lookup is accepted as often as responses repeat their prompt or themselves, which "
    "varies greatly with the traffic. A small model that decodes greedily repeats itself more."
)


@dataclass(frozen=True)
class Recording:
    target: str
    drafter: str
    temperature: float
    gamma: int
    rows: int
    max_new_tokens: int
    max_prompt_tokens: int
    batch_size: int
    seed: int
    device: str
    precision: str | None  # None: the device's usual one
    thinking: bool | None  # None: the drafter's, or else the chat template's

    def rows_for(self, stage: str) -> int:
        return self.rows if stage == "trace" else min(_MAX_FIT_ROWS, max(1, self.rows // 4))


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


@dataclass(frozen=True)
class Recorder(ABC):
    """Each batch has a random stream of its own, so a resumed recording equals an unbroken one."""

    recording: Recording
    folder: Path
    on_progress: OnProgress

    def run_stage(self, stage: str, prompts: Sequence[Prompt]) -> Arrays:
        """Record batches until the stage has its rows or no prompts. Returns them joined."""
        rows, batch_size = self.recording.rows_for(stage), self.recording.batch_size
        batches: list[Arrays] = []
        rows_done, rows_shown = 0, 0.0

        def advance(share_of_a_row: float) -> None:
            nonlocal rows_shown
            rows_shown += share_of_a_row
            self.on_progress(stage, int(rows_shown), rows)

        for index, first in enumerate(range(0, len(prompts), batch_size)):
            rows_shown = float(rows_done)
            path = self.folder / f"{stage}-{index:05}.npz"
            if not path.exists():
                rng = np.random.default_rng([self.recording.seed, STAGES.index(stage), index])
                batch = self._record(stage, prompts[first : first + batch_size], rng, advance)
                save_arrays(path, batch)
            batches.append(load_arrays(path))
            rows_done += int(batches[-1]["length"].sum())
            self.on_progress(stage, rows_done, rows)
            if rows_done >= rows:
                break
        return {key: np.concatenate([batch[key] for batch in batches]) for key in batches[0]}

    @abstractmethod
    def _record(
        self,
        stage: str,
        prompts: Sequence[Prompt],
        rng: np.random.Generator,
        advance: Callable[[float], None],
    ) -> Arrays:
        """`domain` and `length` by response, and the stage's own arrays by row."""


@dataclass(frozen=True)
class LookupRecorder(Recorder):
    target: Target
    encode: loading.Encoder
    lookup: Lookup

    def _record(
        self,
        stage: str,
        prompts: Sequence[Prompt],
        rng: np.random.Generator,
        advance: Callable[[float], None],
    ) -> Arrays:
        encoded = [self.encode(prompt.text) for prompt in prompts]
        responses = self.target.generate(
            encoded, self.recording.max_new_tokens, rng, advance, keep_logits=False
        )
        blocks = [
            self.lookup.blocks(prompt + response.tokens, len(prompt), self.recording.gamma)
            for prompt, response in zip(encoded, responses, strict=True)
        ]
        accepted, match_tokens = map(np.concatenate, zip(*blocks, strict=True))
        return {
            "domain": np.array([prompt.domain for prompt in prompts]),
            "length": np.array([len(response.tokens) for response in responses]),
            "accepted": accepted,
            "match_tokens": match_tokens,
        }


@dataclass(frozen=True)
class BatchRecorder(Recorder):
    pair: ModelPair

    def _record(
        self,
        stage: str,
        prompts: Sequence[Prompt],
        rng: np.random.Generator,
        advance: Callable[[float], None],
    ) -> Arrays:
        target, drafter = self.pair.target, self.pair.drafter
        gamma, max_new_tokens = self.recording.gamma, self.recording.max_new_tokens
        encoded = [self.pair.encode(prompt.text) for prompt in prompts]
        # A row is half done when its token is written, and done when it is scored.
        responses = target.generate(
            encoded, max_new_tokens, rng, lambda n: advance(n / 2), self.pair.target_layers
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
                    drafter, *text, probs, gamma, target.temperature, rng
                )
                scored.append({"accepted": accepted, "confidence": confidence})
            advance(len(response.tokens) / 2)
        return {
            "domain": np.array([prompt.domain for prompt in prompts]),
            "length": np.array([len(response.tokens) for response in responses]),
            **{key: np.concatenate([rows[key] for rows in scored]) for key in scored[0]},
        }


def _record_stages(
    recording: Recording,
    pair: ModelPair,
    prompts: Sequence[Prompt],
    work_folder: Path,
    on_progress: OnProgress,
    warn: Callable[[str], None],
) -> dict[str, Arrays]:
    """The rows of each stage that the drafter needs. What `work_folder` holds is not redone."""
    stages = STAGES[(pair.checkpoint is not None) + (not pair.has_confidence) :]
    shares = split_prompts(_usable(prompts, pair, recording, warn), recording.seed, stages)
    identity = {"device": pair.target.model.device.type, "prompts": digest(shares)}
    open_work_folder(work_folder, vars(recording) | identity)

    recorder = BatchRecorder(recording, work_folder, on_progress, pair)
    rows = {}
    for stage in stages:
        rows[stage] = recorder.run_stage(stage, shares[stage])
        if stage == "head" and isinstance(pair.drafter, DraftModel):
            pair.drafter.head = _stored_head(rows[stage], work_folder / "head.npz")
    return rows


def _usable(
    prompts: Sequence[Prompt], pair: ModelPair, recording: Recording, warn: Callable[[str], None]
) -> list[Prompt]:
    trained_on = set(pair.checkpoint.dspark_sim.prompts if pair.checkpoint else ())
    unseen = [prompt for prompt in prompts if prompt.fingerprint not in trained_on]
    if not unseen:
        raise InputError("--prompts: the drafter was trained on every one of them. Give others.")
    if seen := len(prompts) - len(unseen):
        warn(f"{seen} of {len(prompts)} prompts were trained on and are left out.")
    room = pair.context_tokens - recording.max_new_tokens - recording.gamma
    return usable_prompts(unseen, pair.encode, min(recording.max_prompt_tokens, room), warn)


def _stored_head(rows: Arrays, path: Path) -> ConfidenceHead:
    if not path.exists():
        head = train_head(torch.from_numpy(rows["features"]), torch.from_numpy(rows["overlap"]))
        save_arrays(path, {"weight": head.weight.numpy(), "bias": head.bias.numpy()})
    stored = load_arrays(path)
    return ConfidenceHead(torch.from_numpy(stored["weight"]), torch.from_numpy(stored["bias"]))


def record_trace(
    recording: Recording,
    prompt_files: Sequence[tuple[str, Path]],
    work_folder: Path,
    on_progress: OnProgress,
    warn: Callable[[str], None],
) -> Trace:
    """`prompt_files` pairs each file with its domain. The trace holds no prompt or output text."""
    prompts = read_prompt_files(prompt_files or starter_prompt_files())
    hardware = choose_hardware(recording.device, recording.precision or "auto")
    names = (recording.target, recording.drafter)
    pair = load_pair(*names, recording.temperature, hardware, recording.thinking)
    _warn_of_limits(recording, pair, warn)
    stages = _record_stages(recording, pair, prompts, work_folder, on_progress, warn)
    _warn_of_shortfalls(recording, stages, warn)

    trace = _as_trace(stages["trace"], recording)
    if pair.has_confidence:
        held_out = _as_trace(stages["calibration"], recording)
        trace = with_temperatures(trace, fit_temperatures(held_out, held_out.visited_rows()))
    else:
        trace = replace(trace, confidence=None)
    details = {"training": list(pair.checkpoint.dspark_sim.runs) if pair.checkpoint else []}
    origin = _provenance(recording, hardware, prompt_files, stages, _drafter_caveats(pair), details)
    return replace(trace, provenance=origin)


def record_lookup(
    recording: Recording,
    lookup: Lookup,
    prompt_files: Sequence[tuple[str, Path]],
    work_folder: Path,
    on_progress: OnProgress,
    warn: Callable[[str], None],
) -> Trace:
    """As `record_trace`, with n-gram lookup for a drafter."""
    prompts = read_prompt_files(prompt_files or starter_prompt_files())
    hardware = choose_hardware(recording.device, recording.precision or "auto")
    tokenizer = loading.load_tokenizer(recording.target, "--target")
    config = loading.load_config(recording.target, "--target")
    encode = loading.Encoder(tokenizer, config.vocab_size, recording.thinking)
    room = loading.context_tokens(config) - recording.max_new_tokens
    usable = usable_prompts(prompts, encode, min(recording.max_prompt_tokens, room), warn)
    shares = split_prompts(usable, recording.seed, STAGES[1:])
    model = loading.load_model(recording.target, "--target", hardware)
    target = loading.as_target(model, tokenizer, config.vocab_size, recording.temperature)
    identity = {"device": hardware.device.type, "prompts": digest(shares)}
    open_work_folder(work_folder, vars(recording) | vars(lookup) | identity)

    recorder = LookupRecorder(recording, work_folder, on_progress, target, encode, lookup)
    stages = {stage: recorder.run_stage(stage, own) for stage, own in shares.items()}
    _warn_of_shortfalls(recording, stages, warn)
    held_out, rows = stages["calibration"], stages["trace"]
    visited = _as_trace(held_out, recording).visited_rows()
    by_length = fit_confidence(held_out["accepted"][visited], held_out["match_tokens"][visited])
    confidence = by_length[rows["match_tokens"]].astype(np.float32)
    details = vars(lookup) | {"confidence_by_match_tokens": by_length.tolist()}
    origin = _provenance(recording, hardware, prompt_files, stages, [_LOOKUP_CAVEAT], details)
    return replace(_as_trace(rows, recording), confidence=confidence, provenance=origin)


def _warn_of_shortfalls(
    recording: Recording, stages: dict[str, Arrays], warn: Callable[[str], None]
) -> None:
    for stage, rows in stages.items():
        if (found := rows["length"].sum()) < (wanted := recording.rows_for(stage)):
            warn(f"The prompts ran out at {found:,} of the {wanted:,} rows wanted for the {stage}.")


def _warn_of_limits(recording: Recording, pair: ModelPair, warn: Callable[[str], None]) -> None:
    longest_text = recording.max_prompt_tokens + recording.max_new_tokens + recording.gamma
    drafter = pair.drafter
    if isinstance(drafter, DraftModel) and (limit := drafter.tree_limit_tokens) < longest_text:
        texts = f"texts over {limit} tokens" if limit else "any text"
        warn(f"'{recording.drafter}' cannot draft in batches on {texts}, so that will be slow.")
    if not pair.has_confidence:
        warn(
            f"'{recording.drafter}' has no confidence head, so the trace will serve only `none`, "
            "`mtp` and `fixed`. To add one, use `drafter train --kind confidence`."
        )


def _as_trace(rows: Arrays, recording: Recording) -> Trace:
    if rows["length"].max() <= recording.gamma:
        raise InputError(
            f"--target: no response is longer than a block of {recording.gamma} drafts. Use "
            "prompts with longer answers, a larger --max-new-tokens or a smaller --gamma."
        )
    return Trace(
        accepted=rows["accepted"].astype(np.int8),
        confidence=rows.get("confidence"),
        bounds=np.concatenate([[0], np.cumsum(rows["length"])]),
        domains=tuple(rows["domain"].tolist()),
        gamma=recording.gamma,
        dense=True,
    )


def _provenance(
    recording: Recording,
    hardware: Hardware,
    prompt_files: Sequence[tuple[str, Path]],
    stages: dict[str, Arrays],
    caveats: list[str],
    details: dict[str, Any],
) -> Provenance:
    target, drafter = public_name(recording.target), public_name(recording.drafter)
    files = ", ".join(f"{path.stem} ({domain})" for domain, path in prompt_files)
    return Provenance(
        kind="measured",
        source=f"dspark-sim trace record: {drafter} drafting for {target} at temperature "
        f"{recording.temperature:g}, on prompts from {files or 'the starter set'}.",
        model=target,
        hardware=str(hardware),
        caveats=caveats + ([] if prompt_files else [_STARTER_CAVEAT]),
        details={
            **vars(recording),
            "target": target,
            "drafter": drafter,
            "device": hardware.device.type,
            "precision": hardware.precision,
            **details,
            "stages": {
                stage: {"prompts": len(rows["length"]), "rows": int(rows["length"].sum())}
                for stage, rows in stages.items()
            },
            "versions": versions(),
        },
    )


def _drafter_caveats(pair: ModelPair) -> list[str]:
    if pair.checkpoint is None:
        return [
            "Its drafter is a separate autoregressive model. A block drafter or an MTP head "
            "accepts differently, above all late in the block."
        ]
    return [
        f"Its drafter was trained on {run.get('responses')} responses. The paper's saw 1.3 "
        "million, ten times over; a drafter with less training is accepted less often."
        for run in pair.checkpoint.dspark_sim.runs
        if run.get("kind") != "confidence"
    ]
