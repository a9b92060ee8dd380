"""Results of `vllm bench serve --save-result`, and of SGLang's serving benchmark."""

import math
from pathlib import Path
from typing import Annotated, Any

from pydantic import AliasChoices, BeforeValidator, Field

from dspark_sim.files.json_records import Foreign, read_records
from dspark_sim.schema import WHOLE


def _unlimited_as_none(value: Any) -> Any:
    return None if value in ("inf", "Infinity", math.inf) else value


_Amount = Annotated[float, Field(ge=0)] | None
_Count = Annotated[int, Field(ge=0), WHOLE] | None


class BenchRun(Foreign):
    """One run, under vLLM's names. None stands for a figure that the file does not hold."""

    model_id: str | None = None
    request_rate: Annotated[_Amount, BeforeValidator(_unlimited_as_none)] = None  # None: unlimited
    max_concurrency: _Count = None
    num_prompts: _Count = None
    completed: _Count = None
    failed: _Count = None
    duration: _Amount = None  # seconds
    total_input_tokens: _Count = None
    total_output_tokens: _Count = None
    output_throughput: _Amount = None
    mean_ttft_ms: _Amount = None
    median_ttft_ms: _Amount = None
    mean_tpot_ms: _Amount = None
    median_tpot_ms: _Amount = None
    p99_tpot_ms: _Amount = None
    mean_itl_ms: _Amount = None
    median_itl_ms: _Amount = None
    spec_decode_acceptance_length: _Amount = Field(
        None, validation_alias=AliasChoices("spec_decode_acceptance_length", "accept_length")
    )
    spec_decode_num_drafts: _Count = None  # rounds
    spec_decode_draft_tokens: _Count = None
    spec_decode_verified_tokens: _Count = None
    spec_decode_per_position_acceptance_rates: list[float] | None = None  # survivals


def read_bench_runs(path: Path) -> dict[str, BenchRun]:
    """The file's runs, by the place that an error about each should name."""
    return {record.place: record.validate(BenchRun) for record in read_records(path)}
