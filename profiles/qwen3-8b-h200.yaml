version: 1
gpus: 1
verify:
  tokens: [1, 2, 4, 8, 16, 24, 32, 48, 64, 96, 128, 192, 256, 384, 512, 768, 1024, 1536, 2048,
    3072, 4096, 6144, 8192, 12288, 16384]
  ms: [5.98, 6.03, 6.101, 6.101, 6.232, 6.247, 6.292, 6.292, 6.62, 6.687, 6.815, 8.077, 8.203,
    10.61, 12.32, 17.11, 21.98, 32.86, 41.3, 62.69, 85.54, 127.3, 174.0, 260.4, 346.0]
draft:
  block:
    requests: [1, 2, 4, 8, 16, 24, 32, 48, 64, 96, 128, 192, 256, 384, 512]
    ms: [1.382, 1.396, 1.418, 1.492, 1.588, 1.723, 1.939, 2.409, 2.874, 3.941, 5.171, 7.452,
      10.2, 14.81, 19.91]
    ms_per_token: 0.0003139
  autoregressive:
    requests: [1, 2, 4, 8, 16, 24, 32, 48, 64, 96, 128, 192, 256, 384, 512]
    ms: [0.2691, 0.2771, 0.2792, 0.2792, 0.3018, 0.3126, 0.3241, 0.3432, 0.3769, 0.4195, 0.4647,
      0.6316, 0.6977, 0.9946, 1.245]
    ms_per_token: 0.0006413
host_ms_per_request: 0.003956
kv_read_ms_per_token: 3.363e-05
prefill_attention_ms_per_pair: 8.24e-07
kv_tokens: 782475
provenance:
  kind: composed
  source: NVIDIA's kernel timings for vllm 0.24.0, in aisimulate 0.13.0.dev202610270000000085
    (Apache-2.0).
  model: Qwen3-8B
  hardware: 1×H200 SXM, TP1
  caveats:
    - The times are sums of kernels, not checked against a serving engine. Host time, sampling
      and graph padding are left out, and attention is charged as for one query per request.
    - Reduced to cost terms over contexts of 320 to 10,240 tokens, it misses NVIDIA's times
      by a median 1.2% (at most 4.7%) for verify steps, and by a median 0.9% (at most 4.7%)
      for prefills.
    - 'The drafters are assumed: DSpark with 5 layers and 7 drafts, and EAGLE-3 with one layer
      and a vocabulary of 32,000. They are priced at 1,280 tokens of context; at others, a
      block is off by a median 7.5% (at most 36.0%).'
    - The KV size assumes bf16 KV (--kv), 90% of memory, no drafter in it, and requests of
      1,280 tokens.
  details:
    command: dspark-sim profile compose --model Qwen/Qwen3-8B --gpu h200_sxm --tp 1 --backend
      vllm --kv bf16 --gamma 7 --context 1280
    precision:
      gemm: bfloat16
      kvcache: bfloat16
    time_by_source:
      empirical: 0.043
      mixed: 0.461
      silicon: 0.496
    error_fitted:
      verify:
        steps: 200
        median: 0.0109
        p90: 0.0271
        worst: 0.0396
      prefill:
        steps: 102
        median: 0.0112
        p90: 0.0432
        worst: 0.0554
    error_held_out:
      verify:
        steps: 51
        median: 0.0119
        p90: 0.0314
        worst: 0.0471
      prefill:
        steps: 20
        median: 0.0089
        p90: 0.0429
        worst: 0.0467
      block draft:
        steps: 17
        median: 0.0747
        p90: 0.1716
        worst: 0.3602
      autoregressive draft:
        steps: 17
        median: 0.1211
        p90: 0.2781
        worst: 0.4199
