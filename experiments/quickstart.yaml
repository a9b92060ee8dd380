version: 1
title: MTP-1, fixed lengths and DSpark from 1 to 256 requests
notes:
  - >-
    The trace and the profile come from different models: acceptance from SmolLM2-135M drafting
    for SmolLM2-360M, costs from Qwen3.5-35B-A3B on two B300s. The result shows how the policies
    compare. It predicts neither deployment.
  - >-
    MTP's drafting is not charged, because the profile has no cost for it. That favours the
    baseline: fixed lengths and dspark pay for a block drafter in every step.
seed: 0
repeats: 3
profile: qwen3.5-35b-b300
trace: smollm2-pair
workload:
  # Close together, because each CUDA graph puts a stair in the curves that gains are read from.
  concurrency: [1, 2, 3, 4, 6, 8, 10, 12, 16, 20, 24, 32, 48, 64, 96, 128, 192, 256]
  input_tokens: 1024
  output_tokens: 512
engine:
  prefill: chunked
policies:
  - {name: plain, type: none}
  - {name: mtp-1, type: mtp, k: 1}
  - {name: fixed-3, type: fixed, k: 3}
  - {name: fixed-5, type: fixed, k: 5}
  - {name: fixed-7, type: fixed, k: 7}
  - {name: dspark, type: dspark}
baseline: mtp-1
