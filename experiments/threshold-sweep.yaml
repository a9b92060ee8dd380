version: 1
title: Static confidence thresholds, as in Figure 5 of the DSpark paper
notes:
  - >-
    Figure 5 is the columns accept_len and verify_len of summary.csv; its acceptance rate is their
    ratio. This is its chat panel, unless set otherwise: --set 'workload.domains={math: 1}'.
  - >-
    The trace is synthetic. It takes only the accepted length at threshold 0 from that figure, and
    the spread of its raw confidences from Figure 6. The costs are another model's, so speeds show
    how thresholds compare, and predict no deployment.
seed: 0
repeats: 3
profile: qwen3.5-35b-b300
trace: threshold-sweep/figure-5.yaml
workload:
  concurrency: [1, 2, 3, 4, 6, 8, 12, 16, 24, 32, 48, 64, 96, 128, 192, 256]
  input_tokens: 1024
  output_tokens: 512
  domains: {chat: 1}
policies:
  - {type: threshold, threshold: [0, 0.1, 0.2, 0.3, 0.4, 0.5, 0.6, 0.7, 0.8, 0.9]}
baseline: threshold-0
