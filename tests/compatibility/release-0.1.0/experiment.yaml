version: 1
title: Every built-in policy
notes: [All of its inputs are invented.]
profile: profile.yaml
trace: trace-v1.parquet
seed: 3
repeats: 2
baseline: mtp-1
sla: [280]
slo: {user_tok_s: 250, ttft_ms: 100, attainment: 0.9}
workload:
  concurrency: [2, 6]
  requests: 12
  input_tokens: {type: uniform, min: 8, max: 24}
  output_tokens: 48
  classes:
    - {name: chat, weight: 2, domains: {chat: 1}}
    - {name: code, output_tokens: 64, domains: {code: 1}}
engine: {max_num_seqs: 32, max_num_batched_tokens: 4096, block_size: 8}
cluster: {replicas: 1, router: round-robin}
policies:
  - {type: none}
  - {type: mtp}
  - {name: censored, type: fixed, k: 3, trace: trace-v2.parquet}
  - {name: careful, type: threshold, threshold: 0.6, confidences: raw}
  - {type: dspark}
  - {name: synthetic, type: dspark, mode: sync, trace: recipe.yaml}
  - {type: sglang, table: additive, align: true}
  - {type: vllm, lag: 2}
  - {type: by-batch-size, schedule: [[1, 3, 3], [4, 32, 1]]}
  - {type: ema}
  - {type: oracle}
claims:
  - {policy: dspark, at_least: none}
