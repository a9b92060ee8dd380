version: 1
title: Speculation for coding agents, with and without KV in host memory
notes:
  - >-
    The sessions are generated: 30 calls on average, on contexts of about 50,000 tokens. Acceptance
    is synthetic, for Qwen3-4B, and does not change with context. Costs are composed for Qwen3-8B,
    with attention as for one query a request, and the drafter as at a short context and without KV
    of its own. All of these favour speculation.
  - >-
    A token's KV is 147,456 bytes, so the host tier is 590 GB. It loads at an assumed 80% of PCIe 5.
profile: qwen3-8b-h200
trace: qwen3-4b-dspark
workload:
  concurrency: [8, 16, 24, 32, 48]
  sessions:
    turns: {type: uniform, min: 15, max: 45}
    think_s: {type: lognormal, mean: 10, std: 15, max: 300}
    system_tokens: 15000
    first_input_tokens: 5000
  input_tokens: {type: lognormal, mean: 1500, std: 2000, max: 20000}
  output_tokens: {type: lognormal, mean: 400, std: 400, max: 4000}
  domains: {code: 1}
engine:
  prefix_cache: true
  block_size: 64
  host_kv_tokens: [0, 4000000]
  host_kv_ms_per_token: 0.00288
cluster:
  router: session-affine # for `plan`, which adds replicas
policies:
  - {type: none}
  - {type: fixed, k: [3, 7]}
  - {type: dspark}
slo: {user_tok_s: 30, ttft_ms: 3000}
