version: 1
title: Raw, calibrated and oracle confidences
notes:
  - >-
    As bundled, acceptance is synthetic, and "raw" sees the same outcomes through a head as
    overconfident as DSpark's. For a measured head, add --set trace=smollm2-pair
    --set policies.raw.trace=null --set policies.raw.confidences=raw.
  - The trace and the profile come from different models, so it predicts neither deployment.
profile: qwen3-8b-h100
trace: qwen3-4b-dspark
workload:
  concurrency: [8, 12, 16, 24, 32, 48, 64, 96, 128, 192, 256]
  input_tokens: 256
  output_tokens: {type: uniform, min: 256, max: 768}
policies:
  - {name: raw, type: dspark, trace: confidence-quality/overconfident.yaml}
  - {name: calibrated, type: dspark}
  - {name: oracle, type: oracle}
baseline: raw
