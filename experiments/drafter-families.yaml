version: 1
title: Autoregressive, parallel and semi-autoregressive drafters on one profile
notes:
  - >-
    Acceptance is synthetic, from the DSpark paper's Figure 2 for Qwen3-4B, in equal parts of math,
    code and chat. Costs are those of Qwen3.5-35B-A3B on two B300s. The result shows how the
    families compare. It predicts neither deployment.
  - >-
    Eagle3 pays one pass per draft, at a derived fifth of a block pass. DFlash and DSpark pay one
    block pass, as timed for DFlash. DSpark's sequential head, about 1% of a round in the paper, is
    not charged.
seed: 0
repeats: 3
profile: qwen3.5-35b-b300-eagle3
trace: qwen3-4b-dspark
workload:
  concurrency: [1, 2, 3, 4, 6, 8, 12, 16, 24, 32, 48, 64, 96, 128, 192, 256]
  input_tokens: 1024
  output_tokens: 512
policies:
  - {name: plain, type: none}
  - {name: eagle3-3, type: mtp, k: 3, trace: qwen3-4b-eagle3}
  - {name: eagle3-7, type: mtp, k: 7, trace: qwen3-4b-eagle3}
  - {name: dflash-7, type: fixed, k: 7, trace: qwen3-4b-dflash}
  - {name: dspark-7, type: fixed, k: 7}
  - {name: dspark-scheduled, type: dspark}
baseline: eagle3-3
