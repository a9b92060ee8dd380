# Written by benchmarks/calibrate.py. Fitted to the whole corpus.
shared: {bandwidth_share: 0.835, expert_bandwidth_share: 0.833, kv_bandwidth_share: 0.956, compute_share: 0.532,
  expert_compute_share: 0.464, attention_compute_share: 0.428, scan_compute_share: 0.0342, link_share: 0.594,
  unpacked_bandwidth_share: 0.947, unpacked_compute_share: 0.618, narrow_gain: 0.559, ridge_sharpness: 2.16,
  activation_passes: 7.43, dispatch_passes: 5.85, logit_passes: 4.08, routing_evenness: 1.33, prefill_overlap_share: 0.337,
  layer_us: 15.0, stage_us: 39.8, expert_layer_us: 24.9, quantise_us: 5.23, floor_growth: 0.059, collective_us: 6.27,
  collective_growth: 0.531, all_to_all_us: 46.1, collective_ramp: 0.55, step_ms: 0.328, request_us: 5.57,
  draft_pass_ms: 0.305, eager_layer_us: 300.0, frontend_ms: 18.6}
engines:
  vllm: {floor_scale: 1.07, compute_scale: 1.08, request_us: 1.0, draft_pass_ms: 0.997, eager_layer_us: 0.985}
  sglang: {floor_scale: 1.04, compute_scale: 1.14, request_us: 1.02, draft_pass_ms: 1.0, eager_layer_us: 1.04}
  trtllm: {floor_scale: 0.83, compute_scale: 0.827, request_us: 0.988, draft_pass_ms: 1.0, eager_layer_us: 1.0}
  atom: {floor_scale: 1.09, compute_scale: 1.05, request_us: 1.0, draft_pass_ms: 1.0, eager_layer_us: 1.01}
generations:
  ampere: {floor_scale: 1.01, compute_scale: 0.845, memory_scale: 1.09}
  hopper: {floor_scale: 1.06, compute_scale: 1.01, memory_scale: 1.01}
  blackwell: {floor_scale: 0.879, compute_scale: 1.01, memory_scale: 0.882}
  blackwell-rtx: {floor_scale: 0.919, compute_scale: 1.17, memory_scale: 0.865}
  cdna3: {floor_scale: 1.16, compute_scale: 1.02, memory_scale: 1.18}
  cdna4: {floor_scale: 1.01, compute_scale: 1.06, memory_scale: 0.937}
coverage:
  gpus: [A100-SXM4-80GB, B200, B300, GB10, H100, H100-NVL, H200, MI300X, MI325X, MI355X, RTX-4090,
    RTX-PRO-6000-MaxQ]
  generations_by_engine:
    vllm: [ada, ampere, blackwell, blackwell-rtx, hopper]
    sglang: [ampere, blackwell, cdna3, cdna4, hopper]
    trtllm: [blackwell, hopper]
    atom: [cdna4]
  most_gpus: 16
  active_params: [3453747200, 49609179136]
