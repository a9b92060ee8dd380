version: 1
title: V4-Pro as in Figures 7 and 8 of the DSpark paper
notes:
  - >-
    A consistency check with assumed inputs: costs are fitted to the paper's MTP-1 line, and
    acceptance is that of V4-Pro on coding prompts. The paper's speed gains are 57% and 78%.
    `dspark-sim validate --case paper` shows how much the assumptions matter.
profile: paper-pro
trace: v4-pro-dspark
workload:
  concurrency: [1, 2, 4, 6, 9, 12, 16, 20, 25, 32, 40, 50, 64, 80, 96, 128, 160, 192, 200, 256]  # per GPU
  input_tokens: 1024
  output_tokens: 512
engine:
  prefill: none
policies:
  - {name: mtp-1, type: mtp, k: 1, trace: v4-pro-mtp}
  - {name: dspark, type: dspark, k: 5}
baseline: mtp-1
sla: [35, 50]
