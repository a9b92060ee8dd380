version: 1
title: GPUs for 150 bursty requests a second of chat and code
notes:
  - >-
    The trace and the profile come from different models, the traffic is generated, and the KV pool
    and the price are round numbers. This shows how a plan is made. It predicts no deployment.
profile: qwen3.5-35b-b300
trace: smollm2-pair
workload:
  rate: 150
  burstiness: 0.5
  classes:
    - name: chat
      weight: 3
      input_tokens: {type: lognormal, mean: 800, std: 600, max: 8000}
      output_tokens: {type: lognormal, mean: 200, std: 100, max: 1000}
      domains: {chat: 1}
    - name: code
      weight: 1
      input_tokens: {type: lognormal, mean: 3000, std: 1500, max: 16000}
      output_tokens: {type: lognormal, mean: 120, std: 60, max: 1000}
      domains: {code: 1}
      slo: {user_tok_s: 100, ttft_ms: 1000, attainment: 0.9}
engine:
  kv_tokens: 1000000
cluster:
  replicas: 8 # for `run`; `plan` finds its own
policies:
  - {name: plain, type: none}
  - {name: mtp-1, type: mtp, k: 1}
  - {name: dspark, type: dspark}
slo: {user_tok_s: 120, ttft_ms: 500, attainment: 0.95}
plan:
  price_per_gpu_hour: 5
