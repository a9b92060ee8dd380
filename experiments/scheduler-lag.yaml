version: 1
title: The synchronous scheduler against lags of 1 and 2, on a stepped cost curve
notes:
  - >-
    The trace and the profile come from different models. The result shows how the schedulers
    compare. It predicts neither deployment.
  - The synchronous scheduler is not charged for making the GPU wait for its decision.
profile: qwen3.5-35b-b300
trace: smollm2-pair
workload:
  concurrency: [1, 2, 3, 4, 6, 8, 12, 16, 24, 32, 48, 64, 96, 128, 192, 256]
  input_tokens: 256
  output_tokens: {type: uniform, min: 256, max: 768}
policies:
  - {name: sync, type: dspark, mode: sync}
  - {name: lag-1, type: dspark, lag: 1}
  - {name: lag-2, type: dspark, lag: 2}
baseline: sync
