"""Reading prompt files by domain, and choosing the prompts to record or to train on."""

import hashlib
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from itertools import cycle, islice, zip_longest
from pathlib import Path

import numpy as np

from dspark_sim.errors import InputError
from dspark_sim.files.disk import text_blocks
from dspark_sim.files.json import parse_json
from dspark_sim.limits import TABLE_FILE
from dspark_sim.schema import checked_unicode

STAGES = ("head", "calibration", "trace")
_HELD_OUT_SHARE = 0.2  # of each domain, once for the head and once for the temperatures


@dataclass(frozen=True)
class Prompt:
    domain: str
    text: str

    @property
    def fingerprint(self) -> str:
        return hashlib.sha256(self.text.strip().encode()).hexdigest()[:12]


def starter_prompt_files() -> list[tuple[str, Path]]:
    """A few model-written prompts for each domain, for those who bring none."""
    folder = Path(__file__).with_name("starter_prompts")
    return [(path.stem, path) for path in sorted(folder.glob("*.txt"))]


def read_prompt_files(files: Sequence[tuple[str, Path]]) -> list[Prompt]:
    """`files` pairs each file with its domain."""
    return [prompt for domain, path in files for prompt in read_prompts(domain, path)]


def read_prompts(domain: str, path: Path) -> list[Prompt]:
    """One prompt per line: plain text in a `.txt` file, JSON in any other."""
    prompts, is_text = [], path.suffix.lower() == ".txt"
    for first_line, block in text_blocks(path, TABLE_FILE):
        # Not splitlines(): it also breaks at Unicode separators, which JSON strings may hold.
        for number, line in enumerate(block.split("\n"), start=first_line):
            if line.strip():
                text = line.strip() if is_text else _prompt_text(line, f"{path}, line {number}")
                prompts.append(Prompt(domain, text))
    if not prompts:
        raise InputError(f"{path}: holds no prompts. Put one on each line.")
    return prompts


def _prompt_text(line: str, place: str) -> str:
    expected = 'Write each line as {"prompt": "..."} or {"turns": ["..."]}, or use a .txt file.'
    match parse_json(line, place, expected):
        case {"turns": [str(text), *_]} | {"prompt": str(text)} if text.strip():
            return checked_unicode(text, place)
    raise InputError(f"{place}: holds no prompt. {expected}")


def split_prompts(
    prompts: Sequence[Prompt], seed: int, stages: Sequence[str] = STAGES
) -> dict[str, list[Prompt]]:
    """Deal distinct prompts to the stages, shuffled, with the domains taking turns."""
    shares: dict[str, list[list[Prompt]]] = {stage: [] for stage in stages}
    for domain, own in _shuffled_by_domain(prompts, seed).items():
        if len(own) < len(stages):
            raise InputError(
                f"--prompts: domain '{domain}' has {len(own)} usable prompts. Each stage "
                f"({', '.join(stages)}) needs its own, so give at least {len(stages)}."
            )
        held_out = max(1, int(len(own) * _HELD_OUT_SHARE))
        for index, stage in enumerate(stages):
            end = None if stage == "trace" else (index + 1) * held_out
            shares[stage].append(own[index * held_out : end])
    return {
        stage: [prompt for turn in zip_longest(*domains) for prompt in turn if prompt]
        for stage, domains in shares.items()
    }


def choose_prompts(prompts: Sequence[Prompt], count: int, seed: int) -> list[Prompt]:
    """Domains take turns, so that each gets an equal share. One that runs out starts again."""
    by_domain = map(cycle, _shuffled_by_domain(prompts, seed).values())
    return [next(own) for own in islice(cycle(by_domain), count)]


def _shuffled_by_domain(prompts: Sequence[Prompt], seed: int) -> dict[str, list[Prompt]]:
    rng, shuffled = np.random.default_rng(seed), {}
    for domain in sorted({prompt.domain for prompt in prompts}):
        own = [prompt for prompt in prompts if prompt.domain == domain]
        shuffled[domain] = [own[index] for index in rng.permutation(len(own))]
    return shuffled


def usable_prompts(
    prompts: Sequence[Prompt],
    encode: Callable[[str], list[int]],
    max_tokens: float,
    warn: Callable[[str], None],
) -> list[Prompt]:
    distinct = list({prompt.text: prompt for prompt in prompts}.values())
    if repeats := len(prompts) - len(distinct):
        warn(f"{repeats} of {len(prompts)} prompts repeat another and are left out.")
    usable = [prompt for prompt in distinct if len(encode(prompt.text)) <= max_tokens]
    if not usable:
        raise InputError(
            f"--prompts: every prompt is over {max_tokens} tokens. Raise --max-prompt-tokens, or, "
            "if the models' context is the limit, lower --max-new-tokens."
        )
    if too_long := len(distinct) - len(usable):
        warn(f"{too_long} of {len(prompts)} prompts are over {max_tokens} tokens and are left out.")
    return usable
