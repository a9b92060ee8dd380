#!/usr/bin/env bash
# Records smollm2-pair. Usage: smollm2-pair.sh PROMPT_FOLDER OUT.parquet
# docs/recording.md says where the prompt files come from.
set -euo pipefail
prompts=$1
dspark-sim trace record \
  --target HuggingFaceTB/SmolLM2-360M-Instruct \
  --drafter HuggingFaceTB/SmolLM2-135M-Instruct \
  --prompts "math=$prompts/gsm8k.jsonl" \
  --prompts "math=$prompts/math500.jsonl" \
  --prompts "code=$prompts/humaneval.jsonl" \
  --prompts "code=$prompts/mbpp.jsonl" \
  --prompts "chat=$prompts/mt-bench.jsonl" \
  --prompts "chat=$prompts/vicuna.jsonl" \
  --prompts "chat=$prompts/self-instruct-seed.jsonl" \
  --temperature 1 --gamma 7 --rows 60000 --max-new-tokens 320 --max-prompt-tokens 256 \
  --batch-size 36 --seed 0 --device cpu --out "$2"
