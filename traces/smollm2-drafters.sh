#!/usr/bin/env bash
# Trains a drafter for SmolLM2-135M-Instruct and records smollm2-KIND.parquet, in the current folder.
# Usage: smollm2-drafters.sh PROMPT_FOLDER dspark|dflash|mtp
# docs/recording.md says where the prompt files come from. The kinds share one set of responses.
# On a CPU without bfloat16 instructions, float32 is faster.
set -euo pipefail
prompts=$1 kind=$2
common=(--target HuggingFaceTB/SmolLM2-135M-Instruct --max-prompt-tokens 192 --max-new-tokens 256
  --gamma 7 --seed 0 --device cpu --precision bfloat16)

sed 11,510d "$prompts/mbpp-full.jsonl" > mbpp-train.jsonl  # without MBPP's test split
[ -d "smollm2-$kind" ] || dspark-sim drafter train "${common[@]}" --kind "$kind" \
  --prompts "math=$prompts/gsm8k-train-1.jsonl" \
  --prompts code=mbpp-train.jsonl \
  --prompts "chat=$prompts/ifeval.jsonl" \
  --prompts "chat=$prompts/oasst1-first-turns.jsonl" \
  --prompts "chat=$prompts/self-instruct-seed.jsonl" \
  --responses 3072 --batch-size 128 --keep-responses responses \
  --layers 2 --rank 128 --target-layers 9,19,25,29 --draft-vocab 8192 \
  --updates 1500 --texts-per-update 6 --anchors 40 --learning-rate 0.001 --out "smollm2-$kind"

dspark-sim trace record "${common[@]}" --drafter "smollm2-$kind" \
  --prompts "math=$prompts/gsm8k.jsonl" \
  --prompts "math=$prompts/math500.jsonl" \
  --prompts "code=$prompts/humaneval.jsonl" \
  --prompts "code=$prompts/mbpp.jsonl" \
  --prompts "chat=$prompts/mt-bench.jsonl" \
  --prompts "chat=$prompts/vicuna.jsonl" \
  --prompts "chat=$prompts/self-instruct-user.jsonl" \
  --temperature 1 --rows 24000 --batch-size 48
