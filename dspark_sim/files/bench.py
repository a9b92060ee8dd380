"""Results of `vllm bench serve --save-result`, and of SGLang's serving benchmark."""

import math
from typing import Annotated, Any

from pydantic import AliasChoices, BeforeValidator, Field

from dspark_sim.files.json_records import Foreign
from dspark_sim.schema import WHOLE, Count, Text


def _unlimited_as_none(value: Any) -> Any:
    return None if value in ("inf", "Infinity", math.inf) else value


_Amount = Annotated[float, Field(ge=0, le=1e15)] | None
Whole = Annotated[int, Field(ge=0, le=10**15), WHOLE]
_Count = Whole | None


class ServerInfo(Foreign):
    """SGLang's settings, where its benchmark could read them."""

    model_path: Text | None = None
    speculative_num_draft_tokens: Whole | None = None  # the anchor included
    max_total_num_tokens: Count | None = None
    max_running_requests: Count | None = None
    chunked_prefill_size: int | None = None
    speculative_eagle_topk: int | None = None
    speculative_adaptive: bool | None = None
    speculative_dspark_sps_table_path: str | None = None
    dp_size: int | None = None

    @property
    def drafts(self) -> int | None:
        """In each round, if that is one chain of a fixed length."""
        is_chain = (self.speculative_eagle_topk or 1) <= 1 and not self.speculative_adaptive
        tokens = self.speculative_num_draft_tokens
        return tokens - 1 if tokens and is_chain else None


class BenchRun(Foreign):
    """One run, under vLLM's names. None stands for a figure that the file does not hold."""

    model_id: Text | None = None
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
    mean_tpot_ms: _Amount = None
    median_tpot_ms: _Amount = None
    spec_decode_acceptance_length: _Amount = Field(
        None, validation_alias=AliasChoices("spec_decode_acceptance_length", "accept_length")
    )
    spec_decode_num_drafts: _Count = None  # rounds
    spec_decode_draft_tokens: _Count = None
    spec_decode_verified_tokens: _Count = None
    spec_decode_per_position_acceptance_rates: list[float] | None = None  # survivals
    server_info: ServerInfo | None = None
