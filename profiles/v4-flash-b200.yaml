version: 1
gpus: 4
verify:
  tokens: [1, 2, 4, 8, 16, 24, 32, 48, 64, 96, 128, 192, 256, 384, 512, 768, 1024, 1536, 2048,
    3072, 4096, 6144, 8192, 12288, 16384]
  ms: [5.351, 5.467, 5.875, 7.045, 8.215, 8.515, 9.049, 10.9, 11.85, 12.59, 12.94, 13.99,
    15.17, 18.38, 19.95, 22.88, 25.83, 34.7, 42.19, 56.97, 73.34, 98.26, 121.8, 161.6, 195.6]
draft:
  block:
    requests: [1, 2, 4, 8, 16, 24, 32, 48, 64, 96, 128, 192, 256, 384, 512]
    ms: [0.4637, 0.5661, 0.6518, 0.7301, 0.8465, 0.8963, 0.9631, 1.061, 1.187, 1.415, 1.572,
      1.874, 2.297, 3.162, 3.997]
    ms_per_token: 0.0
  autoregressive:
    requests: [1, 2, 4, 8, 16, 24, 32, 48, 64, 96, 128, 192, 256, 384, 512]
    ms: [0.1677, 0.1728, 0.1834, 0.2023, 0.2289, 0.2425, 0.2554, 0.3022, 0.3204, 0.3327, 0.3418,
      0.374, 0.3979, 0.4943, 0.5464]
    ms_per_token: 0.0
host_ms_per_request: 0.0
kv_read_ms_per_token: 4.068e-07
prefill_attention_ms_per_pair: 6.193e-07
kv_tokens: 8845589
provenance:
  kind: composed
  source: NVIDIA's kernel timings for vllm 0.24.0, in aisimulate 0.13.0.dev202610270000000085
    (Apache-2.0).
  model: DeepSeek-V4-Flash
  hardware: 4×B200 SXM, TP4, EP4
  caveats:
    - The times are sums of kernels, not checked against a serving engine. Host time, sampling
      and graph padding are left out, and attention is charged as for one query per request.
    - NVIDIA times this model's attention together with its projections. Each draft is charged
      that op at a short context, which is an estimate.
    - Reduced to cost terms over contexts of 320 to 10,240 tokens, it misses NVIDIA's times
      by a median 1.8% (at most 6.1%) for verify steps, and by a median 8.1% (at most 13.1%)
      for prefills.
    - 'NVIDIA does not price drafters for this deployment. Their costs are estimates, and
      probably low: the output head and 3 of the target''s layers on 5 tokens for a block,
      and the head and one layer for an autoregressive pass. They are priced at 1,280 tokens
      of context; at others, a block is off by a median 1.5% (at most 4.6%).'
    - The KV size assumes fp8 KV (--kv), 90% of memory, no drafter in it, and requests of
      1,280 tokens.
  details:
    command: dspark-sim profile compose --model deepseek-ai/DeepSeek-V4-Flash --gpu b200_sxm
      --tp 4 --ep 4 --backend vllm --kv fp8 --gamma 5 --context 1280
    precision:
      gemm: fp8_block
      kvcache: fp8
      moe: w4a8_mxfp4_mxfp8
    time_by_source:
      empirical: 0.023
      mixed: 0.59
      silicon: 0.387
    error_fitted:
      verify:
        steps: 240
        median: 0.0169
        p90: 0.0393
        worst: 0.0639
      prefill:
        steps: 102
        median: 0.0682
        p90: 0.1237
        worst: 0.2374
    error_held_out:
      verify:
        steps: 63
        median: 0.0179
        p90: 0.0394
        worst: 0.0609
      prefill:
        steps: 20
        median: 0.0806
        p90: 0.1273
        worst: 0.1311
      block draft:
        steps: 21
        median: 0.0153
        p90: 0.0407
        worst: 0.0461
      autoregressive draft:
        steps: 21
        median: 0.0151
        p90: 0.039
        worst: 0.0652
