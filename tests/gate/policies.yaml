version: 1
title: The built-in policies, as the regression gate holds them
repeats: 8
profile: qwen3-8b-h100
trace: smollm2-pair
workload:
  concurrency: [4, 32, 128]
  requests: 512
  input_tokens: 128
  output_tokens: 64
slo: {user_tok_s: 100}
policies:
  - {type: none}
  - {type: mtp}
  - {type: fixed, k: 5}
  - {type: threshold, threshold: 0.4}
  - {type: dspark}
  - {type: sglang}
  - {type: vllm}
  - {type: by-batch-size, schedule: [[1, 16, 5], [17, 64, 3], [65, 256, 1]]}
  - {type: ema}
claims:
  # At 128, mtp-1 is faster: this profile's block drafter costs much more than one MTP pass.
  - {policy: dspark, at_least: mtp-1, loads: [4, 32]}
  - {policy: dspark, at_least: fixed-5, metric: output_tok_s_per_gpu}
