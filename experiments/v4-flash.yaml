version: 1
title: DeepSeek-V4-Flash on four B300s, with the confidences of its own DSpark head
notes:
  - >-
    No trace of V4-Flash's MTP head is published, so mtp-1 accepts what DSpark's first draft
    does. The cost of its pass is an estimate.
  - >-
    Trust the highest load least. There, `dspark-sim validate --case v4-flash` finds adaptive
    verification faster in the simulator than it was in vLLM.
profile: v4-flash-b300-fitted
trace: v4-flash-dspark
workload:
  # Close together, because CUDA graph padding puts jumps in the curves that gains are read from.
  concurrency: [1, 4, 8, 12, 16, 24, 32, 48, 64, 96, 128, 192, 256]
  input_tokens: 256
  output_tokens: 512
  requests: 520
policies:
  - {name: mtp-1, type: mtp, k: 1}
  - {type: fixed, k: [3, 4, 5]}  # 0 to 2 are never the best at these loads
  - {type: dspark}
baseline: mtp-1
sla: [80, 150]
