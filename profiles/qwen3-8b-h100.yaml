version: 1
gpus: 1
verify:
  tokens: [1, 2, 4, 8, 16, 24, 32, 48, 64, 96, 128, 192, 256, 384, 512, 768, 1024, 1536, 2048,
    3072, 4096, 6144, 8192, 12288, 16384]
  ms: [7.245, 7.553, 7.553, 7.598, 8.001, 8.001, 8.001, 8.001, 8.068, 8.068, 8.224, 9.087,
    9.852, 11.33, 12.65, 17.89, 22.48, 32.95, 43.37, 64.52, 85.64, 131.7, 176.8, 259.9, 343.1]
draft:
  block:
    requests: [1, 2, 4, 8, 16, 24, 32, 48, 64, 96, 128, 192, 256, 384, 512]
    ms: [1.725, 1.753, 1.862, 1.876, 1.993, 2.201, 2.324, 2.787, 3.248, 4.335, 5.516, 8.188,
      10.7, 15.86, 20.97]
    ms_per_token: 0.0003078
  autoregressive:
    requests: [1, 2, 4, 8, 16, 24, 32, 48, 64, 96, 128, 192, 256, 384, 512]
    ms: [0.334, 0.3553, 0.3553, 0.3758, 0.4033, 0.4063, 0.4248, 0.4426, 0.4918, 0.5325, 0.5889,
      0.7508, 0.878, 1.203, 1.488]
    ms_per_token: 0.0006644
host_ms_per_request: 0.003023
kv_read_ms_per_token: 4.714e-05
prefill_attention_ms_per_pair: 8.02e-07
kv_tokens: 382705
provenance:
  kind: composed
  source: NVIDIA's kernel timings for vllm 0.24.0, in aisimulate 0.13.0.dev202610270000000085
    (Apache-2.0).
  model: Qwen3-8B
  hardware: 1×H100 SXM, TP1
  caveats:
    - The times are sums of kernels, not checked against a serving engine. Host time, sampling
      and graph padding are left out, and attention is charged as for one query per request.
    - Reduced to cost terms over contexts of 320 to 10,240 tokens, it misses NVIDIA's times
      by a median 1.7% (at most 7.8%) for verify steps, and by a median 1.0% (at most 5.1%)
      for prefills.
    - 'The drafters are assumed: DSpark with 5 layers and 7 drafts, and EAGLE-3 with one layer
      and a vocabulary of 32,000. They are priced at 1,280 tokens of context; at others, a
      block is off by a median 8.9% (at most 38.9%).'
    - The KV size assumes bf16 KV (--kv), 90% of memory, no drafter in it, and requests of
      1,280 tokens.
  details:
    command: dspark-sim profile compose --model Qwen/Qwen3-8B --gpu h100_sxm --tp 1 --backend
      vllm --kv bf16 --gamma 7 --context 1280
    precision:
      gemm: bfloat16
      kvcache: bfloat16
    time_by_source:
      empirical: 0.036
      mixed: 0.467
      silicon: 0.497
    error_fitted:
      verify:
        steps: 176
        median: 0.0116
        p90: 0.0317
        worst: 0.0609
      prefill:
        steps: 102
        median: 0.0102
        p90: 0.0373
        worst: 0.0693
    error_held_out:
      verify:
        steps: 48
        median: 0.0173
        p90: 0.0403
        worst: 0.0777
      prefill:
        steps: 20
        median: 0.0101
        p90: 0.0369
        worst: 0.0506
      block draft:
        steps: 16
        median: 0.0891
        p90: 0.1876
        worst: 0.3891
      autoregressive draft:
        steps: 16
        median: 0.1099
        p90: 0.299
        worst: 0.4299
