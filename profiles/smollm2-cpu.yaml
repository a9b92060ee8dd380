version: 1
gpus: 1
verify:
  tokens: [1, 2, 3, 4, 6, 8, 12, 16, 24, 32, 48, 64, 96, 128, 192]
  ms: [133.5, 227.0, 238.5, 238.5, 238.5, 251.4, 272.8, 327.2, 392.6, 445.4, 502.8, 636.8,
    948.5, 1226.0, 1787.0]
draft:
  block:
    requests: [1, 2, 3, 4, 6, 8]
    ms: [104.7, 146.4, 185.6, 185.6, 210.2, 278.3]
    ms_per_token: 0.1838
  autoregressive:
    requests: [1, 2, 3, 4, 6, 8]
    ms: [48.69, 79.45, 82.47, 82.47, 92.83, 119.3]
    ms_per_token: 2.579
host_ms_per_request: 0.0
kv_read_ms_per_token: 0.04345
prefill_attention_ms_per_pair: 0.0
provenance:
  kind: measured
  source: 'dspark-sim profile measure, with random weights: medians of 5. Drafters: HuggingFaceTB/SmolLM2-135M-Instruct,
    and otherwise a five-layer DSpark and a one-layer MTP head.'
  model: HuggingFaceTB/SmolLM2-360M-Instruct
  hardware: 'AMD EPYC CPU, threads: 1, float32'
  caveats:
    - These are plain torch kernels, which are slower than an engine's. An engine's own host
      time is left out.
    - Decodes and drafters were timed at 160 tokens of context. A prefill is charged the output
      head for as many tokens as a decode step of its size.
  details:
    gamma: 7
    versions:
      dspark-sim: "0.1.0"
      torch: 2.13.0+cpu
      transformers: "5.27.1"
    median_ms_and_relative_interquartile_range:
      'probe layers: 8 tokens, 1 × 16 context': [198.6, 0.025]
      'probe layers: 8 tokens, 8 × 16 context': [190.3, 0.085]
      'probe layers: 36 tokens, 8 × 16 context': [369.2, 0.059]
      'probe layers: 36 tokens, 8 × 176 context': [424.8, 0.05]
      'probe layers: 192 tokens, 1 × 0 context': [1914.0, 0.013]
      'probe layers: 192 tokens, 1 × 176 context': [1704.0, 0.005]
      'target head and sampling: 1 tokens': [15.97, 0.045]
      'target layers: 1 tokens, 1 × 160 context': [124.5, 0.037]
      'target head and sampling: 2 tokens': [35.67, 0.03]
      'target layers: 2 tokens, 1 × 160 context': [198.3, 0.155]
      'target head and sampling: 3 tokens': [39.94, 0.021]
      'target layers: 3 tokens, 1 × 160 context': [256.7, 0.034]
      'target head and sampling: 4 tokens': [32.44, 0.016]
      'target layers: 4 tokens, 1 × 160 context': [172.5, 0.024]
      'target head and sampling: 6 tokens': [32.8, 0.091]
      'target layers: 6 tokens, 1 × 160 context': [202.0, 0.112]
      'target head and sampling: 8 tokens': [40.09, 0.052]
      'target layers: 8 tokens, 2 × 160 context': [225.2, 0.062]
      'target head and sampling: 12 tokens': [42.09, 0.108]
      'target layers: 12 tokens, 3 × 160 context': [251.5, 0.018]
      'target head and sampling: 16 tokens': [59.02, 0.03]
      'target layers: 16 tokens, 4 × 160 context': [296.0, 0.011]
      'target head and sampling: 24 tokens': [74.58, 0.071]
      'target layers: 24 tokens, 5 × 160 context': [352.8, 0.026]
      'target head and sampling: 32 tokens': [77.39, 0.006]
      'target layers: 32 tokens, 7 × 160 context': [416.7, 0.032]
      'target head and sampling: 48 tokens': [82.54, 0.061]
      'target layers: 48 tokens, 8 × 160 context': [475.9, 0.03]
      'target head and sampling: 64 tokens': [97.75, 0.005]
      'target layers: 64 tokens, 8 × 160 context': [594.6, 0.048]
      'target layers: 96 tokens, 1 × 0 context': [850.7, 0.026]
      'target layers: 128 tokens, 1 × 0 context': [1128.0, 0.012]
      'target layers: 192 tokens, 1 × 0 context': [1690.0, 0.047]
      'block drafter: 1 requests': [104.7, 0.009]
      'block drafter: 2 requests': [146.4, 0.099]
      'block drafter: 3 requests': [196.8, 0.063]
      'block drafter: 4 requests': [174.3, 0.021]
      'block drafter: 6 requests': [210.2, 0.094]
      'block drafter: 8 requests': [278.3, 0.041]
      'block drafter: reading 1 tokens': [3.697, 0.271]
      'block drafter: reading 192 tokens': [38.8, 0.085]
      'drafter layers: 1 tokens, 1 × 160 context': [40.26, 0.22]
      'drafter head and sampling: 1 tokens': [8.431, 0.036]
      'drafter layers: 2 tokens, 2 × 160 context': [62.47, 0.015]
      'drafter head and sampling: 2 tokens': [16.98, 0.079]
      'drafter layers: 3 tokens, 3 × 160 context': [62.01, 0.088]
      'drafter head and sampling: 3 tokens': [25.96, 0.037]
      'drafter layers: 4 tokens, 4 × 160 context': [63.86, 0.086]
      'drafter head and sampling: 4 tokens': [13.11, 0.022]
      'drafter layers: 6 tokens, 6 × 160 context': [71.77, 0.067]
      'drafter head and sampling: 6 tokens': [21.07, 0.045]
      'drafter layers: 8 tokens, 8 × 160 context': [100.5, 0.026]
      'drafter head and sampling: 8 tokens': [18.79, 0.059]
      'drafter layers: 1 tokens, 1 × 0 context': [51.26, 0.085]
      'drafter layers: 192 tokens, 1 × 0 context': [543.8, 0.019]
