version: 1
gpus: 2
verify:
  tokens: [1, 8, 16, 32, 512]
  ms: [4.0, 4.5, 6.0, 9.0, 80.0]
graph_limit: 32
draft:
  block:
    requests: [1, 64]
    ms: [0.5, 3.0]
    ms_per_token: 0.002
    pipeline_steps: 2
  autoregressive:
    requests: [1, 64]
    ms: [0.25, 1.5]
    ms_per_token: 0.001
    pipeline_steps: 0
by_requests:
  requests: [1, 8, 64]
  ms: [0.0, 0.2, 0.5]
host_ms_per_step: 0.3
host_ms_per_request: 0.01
kv_read_ms_per_token: 0.0001
prefill_attention_ms_per_pair: 2.0e-06
pipeline_steps: 1
frontend_ms: 1.5
kv_tokens: 50000
provenance:
  kind: synthetic
  source: Invented times.
  model: toy
  hardware: 2×toy
  caveats:
    - They describe no real GPU.
  details:
    purpose: compatibility
