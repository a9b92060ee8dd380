version: 1
title: SGLang's scheduler against vLLM's
notes:
  - >-
    Both choose drafts on the same batching and the same costs, which were timed in vLLM. This
    compares two schedulers, not two engines. For SGLang's batching, --set engine.prefill=first.
  - The trace and the profile come from different models, so it predicts neither deployment.
profile: qwen3.5-35b-b300
trace: smollm2-pair
workload:
  concurrency: [1, 2, 3, 4, 6, 8, 12, 16, 24, 32, 48, 64, 96, 128, 192, 256]
  input_tokens: 256
  output_tokens: {type: uniform, min: 256, max: 768}
policies:
  - {name: vllm, type: vllm}
  - {name: sglang, type: sglang}
  - {name: sglang-aligned, type: sglang, align: true}
baseline: vllm
