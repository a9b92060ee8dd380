#!/usr/bin/env bash
# Records smollm2-ngram, from the root of a checkout. Usage: smollm2-ngram.sh OUT.parquet
# A language model wrote all of the prompts.
set -euo pipefail
dspark-sim trace record \
  --target HuggingFaceTB/SmolLM2-360M-Instruct \
  --drafter ngram --prompt-lookup-min 1 --prompt-lookup-max 5 \
  --prompts chat=dspark_sim/measure/starter_prompts/chat.txt \
  --prompts code=dspark_sim/measure/starter_prompts/code.txt \
  --prompts edit=traces/prompts/edit.jsonl \
  --temperature 0 --gamma 7 --rows 13000 --max-new-tokens 192 \
  --batch-size 34 --seed 0 --device cpu --precision bfloat16 --out "$1"
