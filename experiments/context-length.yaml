version: 1
title: The best number of drafts against the length of the context
notes:
  - >-
    Acceptance is synthetic, for Qwen3-4B, and does not change with context. Costs are composed for
    Qwen3-8B. They charge attention as for one query a request, and the drafter as at 1,280 tokens
    of context. All three favour long blocks at long contexts.
  - >-
    The KV pool is unlimited in effect, so that only the cost of reading it changes. One H100 holds
    about 380,000 tokens, which is less than the larger points need.
profile: qwen3-8b-h100
trace: qwen3-4b-dspark
workload:
  concurrency: [32, 48, 64, 96, 128, 192, 256]
  input_tokens: [128, 1024, 8192]
  output_tokens: {type: uniform, min: 128, max: 384}
  domains: {chat: 1}
engine:
  prefill: none
  kv_tokens: 10000000
policies:
  - {type: fixed, k: [1, 2, 3, 4, 5, 7]}
  - {type: dspark}
baseline: fixed-3
