version: 1
gpus: 8
verify:
  tokens: [1, 2, 4, 8, 16, 24, 32, 48, 64, 96, 128, 192, 256, 384, 512, 768, 1024, 1536, 2048,
    3072, 4096, 6144, 8192, 12288, 16384]
  ms: [9.3, 9.491, 10.12, 12.29, 16.14, 18.39, 19.92, 20.68, 21.64, 24.72, 26.62, 27.35, 28.92,
    36.13, 39.18, 43.78, 49.26, 67.67, 79.22, 108.6, 136.7, 189.3, 234.6, 315.4, 379.1]
draft:
  block:
    requests: [1, 2, 4, 8, 16, 24, 32, 48, 64, 96, 128, 192, 256, 384, 512]
    ms: [0.5628, 0.683, 0.9083, 1.034, 1.211, 1.295, 1.313, 1.423, 1.676, 1.922, 2.097, 2.446,
      3.026, 4.033, 5.076]
    ms_per_token: 0.0
  autoregressive:
    requests: [1, 2, 4, 8, 16, 24, 32, 48, 64, 96, 128, 192, 256, 384, 512]
    ms: [0.1895, 0.1937, 0.2065, 0.2395, 0.304, 0.3392, 0.3661, 0.3785, 0.388, 0.4369, 0.4673,
      0.4859, 0.514, 0.6487, 0.7142]
    ms_per_token: 0.0
host_ms_per_request: 0.0
kv_read_ms_per_token: 7.171e-07
prefill_attention_ms_per_pair: 9.599e-07
kv_tokens: 6566794
provenance:
  kind: composed
  source: NVIDIA's kernel timings for vllm 0.24.0, in aisimulate 0.13.0.dev202610270000000085
    (Apache-2.0).
  model: DeepSeek-V4-Pro
  hardware: 8×B300 SXM, TP8, EP8
  caveats:
    - The times are sums of kernels, not checked against a serving engine. Host time, sampling
      and graph padding are left out, and attention is charged as for one query per request.
    - NVIDIA times this model's attention together with its projections. Each draft is charged
      that op at a short context, which is an estimate.
    - Reduced to cost terms over contexts of 320 to 10,240 tokens, it misses NVIDIA's times
      by a median 1.1% (at most 2.9%) for verify steps, and by a median 5.7% (at most 10.7%)
      for prefills.
    - 'NVIDIA does not price drafters for this deployment. Their costs are estimates, and
      probably low: the output head and 3 of the target''s layers on 5 tokens for a block,
      and the head and one layer for an autoregressive pass. They are priced at 1,280 tokens
      of context; at others, a block is off by a median 1.6% (at most 6.1%).'
    - The KV size assumes fp8 KV (--kv), 90% of memory, no drafter in it, and requests of
      1,280 tokens.
  details:
    command: dspark-sim profile compose --model deepseek-ai/DeepSeek-V4-Pro --gpu b300_sxm
      --tp 8 --ep 8 --backend vllm --kv fp8 --gamma 5 --context 1280
    precision:
      gemm: fp8_block
      kvcache: fp8
      moe: w4a8_mxfp4_mxfp8
    time_by_source:
      empirical: 0.019
      mixed: 0.645
      silicon: 0.336
    error_fitted:
      verify:
        steps: 240
        median: 0.0135
        p90: 0.0295
        worst: 0.0395
      prefill:
        steps: 102
        median: 0.0487
        p90: 0.1073
        worst: 0.2034
    error_held_out:
      verify:
        steps: 63
        median: 0.0108
        p90: 0.0238
        worst: 0.029
      prefill:
        steps: 20
        median: 0.0569
        p90: 0.0803
        worst: 0.1068
      block draft:
        steps: 21
        median: 0.0157
        p90: 0.058
        worst: 0.0607
      autoregressive draft:
        steps: 21
        median: 0.0096
        p90: 0.0369
        worst: 0.0746
