version: 1
title: Speculation for coding agents, with and without KV in host memory
notes:
  - >-
    The sessions are generated: 30 calls on average, on contexts of about 50,000 tokens. Acceptance
    is synthetic, for code on Qwen3-4B, and does not fall with context, which favours speculation.
  - >-
    A token's KV is 131,072 bytes, so the host tier is 524 GB. It loads at an assumed 80% of PCIe 5.
profile: {model: meta-llama/Llama-3.1-8B-Instruct, gpu: h200}
trace: qwen3-4b-dspark
workload:
  concurrency: [8, 16, 24, 32, 48]
  sessions:
    turns: {type: uniform, min: 20, max: 40}
    think_s: {type: lognormal, mean: 10, std: 15, max: 300}
    system_tokens: 15000
    first_input_tokens: 5000
  input_tokens: {type: lognormal, mean: 1500, std: 1500, max: 8000}
  output_tokens: {type: lognormal, mean: 400, std: 400, max: 4000}
  domains: {code: 1}
engine:
  prefix_cache: true
  block_size: 64
  host_kv_tokens: [0, 4000000]
  host_kv_policy: write_through # as both engines do by default
cluster:
  router: session-affine # for `plan`, which adds replicas
policies:
  - {type: none}
  - {type: fixed, k: [3, 7]}
  - {type: dspark}
slo: {user_tok_s: 30, ttft_ms: 3000}
