"""Prompt files by domain, and their split into sets that share no prompt."""

import json
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import zip_longest
from pathlib import Path

import numpy as np

from dspark_sim.errors import InputError
from dspark_sim.files.disk import checked_unicode, read_text

STAGES = ("head", "calibration", "trace")
_HELD_OUT_SHARE = 0.2  # of each domain, once for the head and once for the temperatures


@dataclass(frozen=True)
class Prompt:
    domain: str
    text: str


def read_prompts(domain: str, path: Path) -> list[Prompt]:
    """One prompt per line: plain text in a `.txt` file, JSON in any other."""
    prompts = []
    # Not splitlines(): it also breaks at Unicode separators, which JSON strings may hold.
    for number, line in enumerate(read_text(path).split("\n"), start=1):
        if line.strip():
            is_text = path.suffix.lower() == ".txt"
            text = line.strip() if is_text else _prompt_text(line, f"{path}, line {number}")
            prompts.append(Prompt(domain, text))
    if not prompts:
        raise InputError(f"{path}: holds no prompts. Put one on each line.")
    return prompts


def _prompt_text(line: str, place: str) -> str:
    expected = 'Write each line as {"prompt": "..."} or {"turns": ["..."]}, or use a .txt file.'
    try:
        record = json.loads(line)
    except json.JSONDecodeError as error:
        raise InputError(f"{place}: is not JSON ({error.msg}). {expected}") from None
    match record:
        case {"turns": [str(text), *_]} | {"prompt": str(text)} if text.strip():
            return checked_unicode(text, place)
    raise InputError(f"{place}: holds no prompt. {expected}")


def split_prompts(prompts: Sequence[Prompt], seed: int) -> dict[str, list[Prompt]]:
    """Deal distinct prompts to the stages, shuffled, with the domains taking turns."""
    rng = np.random.default_rng(seed)
    shares: dict[str, list[list[Prompt]]] = {stage: [] for stage in STAGES}
    for domain in sorted({prompt.domain for prompt in prompts}):
        own = [prompt for prompt in prompts if prompt.domain == domain]
        if len(own) < len(STAGES):
            raise InputError(
                f"--prompts: domain '{domain}' has {len(own)} usable prompts. The head, the "
                "temperatures and the trace each need their own, so give at least 3."
            )
        own = [own[index] for index in rng.permutation(len(own))]
        held_out = max(1, int(len(own) * _HELD_OUT_SHARE))
        shares["head"].append(own[:held_out])
        shares["calibration"].append(own[held_out : 2 * held_out])
        shares["trace"].append(own[2 * held_out :])
    return {
        stage: [prompt for turn in zip_longest(*domains) for prompt in turn if prompt]
        for stage, domains in shares.items()
    }
