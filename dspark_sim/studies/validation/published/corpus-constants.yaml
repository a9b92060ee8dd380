# Written by benchmarks/calibrate.py. Each set was fitted without the family that it is named for.
DeepSeek-V3:
  shared: {bandwidth_share: 0.841, expert_bandwidth_share: 0.847, kv_bandwidth_share: 0.942, compute_share: 0.558,
    expert_compute_share: 0.494, attention_compute_share: 0.411, scan_compute_share: 0.034, link_share: 0.658,
    unpacked_bandwidth_share: 0.936, unpacked_compute_share: 0.603, narrow_gain: 0.578, ridge_sharpness: 2.0,
    activation_passes: 7.35, dispatch_passes: 4.87, logit_passes: 4.12, routing_evenness: 1.35, prefill_overlap_share: 0.352,
    layer_us: 14.8, stage_us: 38.5, expert_layer_us: 25.6, quantise_us: 5.23, floor_growth: 0.0544,
    collective_us: 6.58, collective_growth: 0.54, all_to_all_us: 46.3, collective_ramp: 0.55, step_ms: 0.329,
    request_us: 5.97, draft_pass_ms: 0.295, eager_layer_us: 300.0, frontend_ms: 15.8}
  engines:
    vllm: {floor_scale: 1.05, compute_scale: 1.1, request_us: 1.0, draft_pass_ms: 0.998, eager_layer_us: 0.986}
    sglang: {floor_scale: 1.07, compute_scale: 1.09, request_us: 1.03, draft_pass_ms: 1.0, eager_layer_us: 1.03}
    trtllm: {floor_scale: 0.811, compute_scale: 0.864, request_us: 0.989, draft_pass_ms: 1.0, eager_layer_us: 0.983}
    atom: {floor_scale: 1.09, compute_scale: 1.04, request_us: 1.0, draft_pass_ms: 1.0, eager_layer_us: 1.03}
  generations:
    ampere: {floor_scale: 1.01, compute_scale: 0.862, memory_scale: 1.1}
    hopper: {floor_scale: 1.08, compute_scale: 1.02, memory_scale: 1.03}
    blackwell: {floor_scale: 0.904, compute_scale: 1.02, memory_scale: 0.892}
    blackwell-rtx: {floor_scale: 0.924, compute_scale: 1.17, memory_scale: 0.888}
    cdna3: {floor_scale: 1.0, compute_scale: 1.0, memory_scale: 1.0}
    cdna4: {floor_scale: 1.09, compute_scale: 1.04, memory_scale: 0.992}
DeepSeek-V4:
  shared: {bandwidth_share: 0.81, expert_bandwidth_share: 0.809, kv_bandwidth_share: 0.944, compute_share: 0.544,
    expert_compute_share: 0.489, attention_compute_share: 0.427, scan_compute_share: 0.0342, link_share: 0.648,
    unpacked_bandwidth_share: 0.943, unpacked_compute_share: 0.61, narrow_gain: 0.558, ridge_sharpness: 2.01,
    activation_passes: 6.84, dispatch_passes: 6.29, logit_passes: 4.11, routing_evenness: 1.62, prefill_overlap_share: 0.38,
    layer_us: 14.1, stage_us: 38.3, expert_layer_us: 25.7, quantise_us: 5.64, floor_growth: 0.0562,
    collective_us: 6.35, collective_growth: 0.52, all_to_all_us: 34.2, collective_ramp: 0.536, step_ms: 0.32,
    request_us: 5.71, draft_pass_ms: 0.298, eager_layer_us: 294.0, frontend_ms: 17.4}
  engines:
    vllm: {floor_scale: 1.07, compute_scale: 1.09, request_us: 1.0, draft_pass_ms: 0.996, eager_layer_us: 0.982}
    sglang: {floor_scale: 1.05, compute_scale: 1.11, request_us: 1.02, draft_pass_ms: 1.0, eager_layer_us: 1.05}
    trtllm: {floor_scale: 0.831, compute_scale: 0.84, request_us: 0.99, draft_pass_ms: 1.0, eager_layer_us: 1.01}
    atom: {floor_scale: 1.05, compute_scale: 1.06, request_us: 1.0, draft_pass_ms: 0.999, eager_layer_us: 0.99}
  generations:
    ampere: {floor_scale: 1.01, compute_scale: 0.856, memory_scale: 1.06}
    hopper: {floor_scale: 1.1, compute_scale: 1.02, memory_scale: 1.0}
    blackwell: {floor_scale: 0.854, compute_scale: 1.0, memory_scale: 0.863}
    blackwell-rtx: {floor_scale: 0.925, compute_scale: 1.15, memory_scale: 0.851}
    cdna3: {floor_scale: 1.16, compute_scale: 1.02, memory_scale: 1.18}
    cdna4: {floor_scale: 0.975, compute_scale: 1.07, memory_scale: 0.969}
GLM:
  shared: {bandwidth_share: 0.826, expert_bandwidth_share: 0.829, kv_bandwidth_share: 0.896, compute_share: 0.557,
    expert_compute_share: 0.48, attention_compute_share: 0.45, scan_compute_share: 0.0336, link_share: 0.644,
    unpacked_bandwidth_share: 0.96, unpacked_compute_share: 0.609, narrow_gain: 0.561, ridge_sharpness: 1.93,
    activation_passes: 7.66, dispatch_passes: 5.77, logit_passes: 4.1, routing_evenness: 1.5, prefill_overlap_share: 0.337,
    layer_us: 14.5, stage_us: 37.9, expert_layer_us: 25.8, quantise_us: 5.48, floor_growth: 0.0581,
    collective_us: 6.38, collective_growth: 0.53, all_to_all_us: 47.2, collective_ramp: 0.549, step_ms: 0.328,
    request_us: 5.67, draft_pass_ms: 0.307, eager_layer_us: 308.0, frontend_ms: 17.4}
  engines:
    vllm: {floor_scale: 1.07, compute_scale: 1.1, request_us: 1.0, draft_pass_ms: 0.997, eager_layer_us: 0.978}
    sglang: {floor_scale: 1.03, compute_scale: 1.11, request_us: 1.03, draft_pass_ms: 1.0, eager_layer_us: 1.02}
    trtllm: {floor_scale: 0.836, compute_scale: 0.841, request_us: 0.988, draft_pass_ms: 1.0, eager_layer_us: 1.0}
    atom: {floor_scale: 1.07, compute_scale: 1.02, request_us: 1.0, draft_pass_ms: 1.0, eager_layer_us: 1.03}
  generations:
    ampere: {floor_scale: 1.01, compute_scale: 0.854, memory_scale: 1.08}
    hopper: {floor_scale: 1.08, compute_scale: 1.03, memory_scale: 1.0}
    blackwell: {floor_scale: 0.859, compute_scale: 1.0, memory_scale: 0.878}
    blackwell-rtx: {floor_scale: 0.919, compute_scale: 1.15, memory_scale: 0.87}
    cdna3: {floor_scale: 1.16, compute_scale: 1.02, memory_scale: 1.18}
    cdna4: {floor_scale: 1.0, compute_scale: 1.03, memory_scale: 0.952}
Gemma:
  shared: {bandwidth_share: 0.819, expert_bandwidth_share: 0.827, kv_bandwidth_share: 0.929, compute_share: 0.562,
    expert_compute_share: 0.475, attention_compute_share: 0.459, scan_compute_share: 0.0325, link_share: 0.59,
    unpacked_bandwidth_share: 0.904, unpacked_compute_share: 0.602, narrow_gain: 0.631, ridge_sharpness: 1.99,
    activation_passes: 7.75, dispatch_passes: 5.96, logit_passes: 4.13, routing_evenness: 1.66, prefill_overlap_share: 0.338,
    layer_us: 14.7, stage_us: 39.8, expert_layer_us: 25.6, quantise_us: 5.23, floor_growth: 0.0596,
    collective_us: 6.69, collective_growth: 0.538, all_to_all_us: 46.7, collective_ramp: 0.565, step_ms: 0.33,
    request_us: 6.01, draft_pass_ms: 0.305, eager_layer_us: 302.0, frontend_ms: 17.2}
  engines:
    vllm: {floor_scale: 1.05, compute_scale: 1.02, request_us: 1.0, draft_pass_ms: 0.998, eager_layer_us: 0.976}
    sglang: {floor_scale: 1.03, compute_scale: 1.12, request_us: 1.03, draft_pass_ms: 1.0, eager_layer_us: 1.04}
    trtllm: {floor_scale: 0.844, compute_scale: 0.895, request_us: 0.988, draft_pass_ms: 1.0, eager_layer_us: 1.01}
    atom: {floor_scale: 1.07, compute_scale: 1.04, request_us: 1.0, draft_pass_ms: 1.0, eager_layer_us: 1.01}
  generations:
    ampere: {floor_scale: 1.01, compute_scale: 0.921, memory_scale: 1.07}
    hopper: {floor_scale: 1.04, compute_scale: 0.981, memory_scale: 0.984}
    blackwell: {floor_scale: 0.871, compute_scale: 1.01, memory_scale: 0.872}
    blackwell-rtx: {floor_scale: 0.946, compute_scale: 1.11, memory_scale: 0.867}
    cdna3: {floor_scale: 1.15, compute_scale: 1.02, memory_scale: 1.18}
    cdna4: {floor_scale: 0.991, compute_scale: 1.05, memory_scale: 0.929}
Llama:
  shared: {bandwidth_share: 0.822, expert_bandwidth_share: 0.824, kv_bandwidth_share: 0.831, compute_share: 0.531,
    expert_compute_share: 0.488, attention_compute_share: 0.421, scan_compute_share: 0.0344, link_share: 0.58,
    unpacked_bandwidth_share: 0.919, unpacked_compute_share: 0.644, narrow_gain: 0.512, ridge_sharpness: 2.18,
    activation_passes: 7.65, dispatch_passes: 5.21, logit_passes: 4.09, routing_evenness: 1.57, prefill_overlap_share: 0.336,
    layer_us: 13.8, stage_us: 39.2, expert_layer_us: 26.6, quantise_us: 5.67, floor_growth: 0.0581,
    collective_us: 6.18, collective_growth: 0.541, all_to_all_us: 46.2, collective_ramp: 0.547, step_ms: 0.32,
    request_us: 5.27, draft_pass_ms: 0.305, eager_layer_us: 304.0, frontend_ms: 18.4}
  engines:
    vllm: {floor_scale: 1.07, compute_scale: 1.13, request_us: 1.01, draft_pass_ms: 0.998, eager_layer_us: 0.979}
    sglang: {floor_scale: 1.04, compute_scale: 1.14, request_us: 1.01, draft_pass_ms: 1.0, eager_layer_us: 1.04}
    trtllm: {floor_scale: 0.82, compute_scale: 0.806, request_us: 0.986, draft_pass_ms: 1.0, eager_layer_us: 1.01}
    atom: {floor_scale: 1.08, compute_scale: 1.04, request_us: 1.0, draft_pass_ms: 1.0, eager_layer_us: 1.01}
  generations:
    ampere: {floor_scale: 1.02, compute_scale: 0.858, memory_scale: 1.13}
    hopper: {floor_scale: 1.05, compute_scale: 1.05, memory_scale: 0.993}
    blackwell: {floor_scale: 0.885, compute_scale: 1.01, memory_scale: 0.867}
    blackwell-rtx: {floor_scale: 0.916, compute_scale: 1.13, memory_scale: 0.866}
    cdna3: {floor_scale: 1.16, compute_scale: 1.02, memory_scale: 1.18}
    cdna4: {floor_scale: 1.0, compute_scale: 1.05, memory_scale: 0.931}
Muse:
  shared: {bandwidth_share: 0.826, expert_bandwidth_share: 0.831, kv_bandwidth_share: 0.95, compute_share: 0.563,
    expert_compute_share: 0.464, attention_compute_share: 0.449, scan_compute_share: 0.0326, link_share: 0.624,
    unpacked_bandwidth_share: 0.965, unpacked_compute_share: 0.6, narrow_gain: 0.546, ridge_sharpness: 1.86,
    activation_passes: 7.53, dispatch_passes: 6.07, logit_passes: 4.1, routing_evenness: 1.52, prefill_overlap_share: 0.336,
    layer_us: 14.6, stage_us: 40.2, expert_layer_us: 25.3, quantise_us: 5.33, floor_growth: 0.0589,
    collective_us: 6.36, collective_growth: 0.536, all_to_all_us: 45.4, collective_ramp: 0.548, step_ms: 0.327,
    request_us: 5.65, draft_pass_ms: 0.305, eager_layer_us: 305.0, frontend_ms: 17.6}
  engines:
    vllm: {floor_scale: 1.07, compute_scale: 1.07, request_us: 1.0, draft_pass_ms: 0.998, eager_layer_us: 0.982}
    sglang: {floor_scale: 1.03, compute_scale: 1.12, request_us: 1.03, draft_pass_ms: 1.0, eager_layer_us: 1.04}
    trtllm: {floor_scale: 0.834, compute_scale: 0.841, request_us: 0.988, draft_pass_ms: 1.0, eager_layer_us: 1.0}
    atom: {floor_scale: 1.08, compute_scale: 1.04, request_us: 1.0, draft_pass_ms: 1.0, eager_layer_us: 1.01}
  generations:
    ampere: {floor_scale: 1.01, compute_scale: 0.878, memory_scale: 1.08}
    hopper: {floor_scale: 1.06, compute_scale: 1.04, memory_scale: 1.01}
    blackwell: {floor_scale: 0.875, compute_scale: 1.0, memory_scale: 0.889}
    blackwell-rtx: {floor_scale: 0.922, compute_scale: 1.09, memory_scale: 0.87}
    cdna3: {floor_scale: 1.16, compute_scale: 1.02, memory_scale: 1.18}
    cdna4: {floor_scale: 1.0, compute_scale: 1.05, memory_scale: 0.931}
Nemotron:
  shared: {bandwidth_share: 0.829, expert_bandwidth_share: 0.832, kv_bandwidth_share: 0.942, compute_share: 0.547,
    expert_compute_share: 0.454, attention_compute_share: 0.448, scan_compute_share: 0.0335, link_share: 0.618,
    unpacked_bandwidth_share: 0.91, unpacked_compute_share: 0.601, narrow_gain: 0.555, ridge_sharpness: 1.91,
    activation_passes: 7.37, dispatch_passes: 5.66, logit_passes: 4.1, routing_evenness: 1.6, prefill_overlap_share: 0.337,
    layer_us: 14.5, stage_us: 39.3, expert_layer_us: 24.7, quantise_us: 5.46, floor_growth: 0.0584,
    collective_us: 6.53, collective_growth: 0.547, all_to_all_us: 46.2, collective_ramp: 0.555, step_ms: 0.329,
    request_us: 5.75, draft_pass_ms: 0.302, eager_layer_us: 304.0, frontend_ms: 17.2}
  engines:
    vllm: {floor_scale: 1.06, compute_scale: 1.09, request_us: 1.0, draft_pass_ms: 0.998, eager_layer_us: 0.981}
    sglang: {floor_scale: 1.04, compute_scale: 1.12, request_us: 1.03, draft_pass_ms: 1.0, eager_layer_us: 1.04}
    trtllm: {floor_scale: 0.834, compute_scale: 0.843, request_us: 0.988, draft_pass_ms: 1.0, eager_layer_us: 1.0}
    atom: {floor_scale: 1.08, compute_scale: 1.05, request_us: 1.0, draft_pass_ms: 1.0, eager_layer_us: 1.01}
  generations:
    ampere: {floor_scale: 1.01, compute_scale: 0.847, memory_scale: 1.08}
    hopper: {floor_scale: 1.05, compute_scale: 1.01, memory_scale: 1.01}
    blackwell: {floor_scale: 0.882, compute_scale: 1.01, memory_scale: 0.889}
    blackwell-rtx: {floor_scale: 0.913, compute_scale: 1.18, memory_scale: 0.873}
    cdna3: {floor_scale: 1.16, compute_scale: 1.02, memory_scale: 1.18}
    cdna4: {floor_scale: 1.01, compute_scale: 1.05, memory_scale: 0.934}
Qwen3:
  shared: {bandwidth_share: 0.832, expert_bandwidth_share: 0.854, kv_bandwidth_share: 0.997, compute_share: 0.531,
    expert_compute_share: 0.497, attention_compute_share: 0.507, scan_compute_share: 0.0339, link_share: 0.451,
    unpacked_bandwidth_share: 0.974, unpacked_compute_share: 0.615, narrow_gain: 0.63, ridge_sharpness: 2.54,
    activation_passes: 7.69, dispatch_passes: 4.94, logit_passes: 4.05, routing_evenness: 1.36, prefill_overlap_share: 0.333,
    layer_us: 15.4, stage_us: 39.9, expert_layer_us: 23.5, quantise_us: 4.96, floor_growth: 0.0585,
    collective_us: 6.74, collective_growth: 0.562, all_to_all_us: 44.1, collective_ramp: 0.568, step_ms: 0.324,
    request_us: 5.3, draft_pass_ms: 0.3, eager_layer_us: 308.0, frontend_ms: 17.1}
  engines:
    vllm: {floor_scale: 1.05, compute_scale: 1.12, request_us: 1.0, draft_pass_ms: 0.996, eager_layer_us: 0.987}
    sglang: {floor_scale: 1.02, compute_scale: 1.06, request_us: 1.02, draft_pass_ms: 1.0, eager_layer_us: 1.04}
    trtllm: {floor_scale: 0.857, compute_scale: 0.838, request_us: 0.983, draft_pass_ms: 1.0, eager_layer_us: 0.999}
    atom: {floor_scale: 1.08, compute_scale: 1.04, request_us: 1.0, draft_pass_ms: 1.0, eager_layer_us: 1.01}
  generations:
    ampere: {floor_scale: 1.01, compute_scale: 0.849, memory_scale: 1.06}
    hopper: {floor_scale: 1.03, compute_scale: 1.01, memory_scale: 1.06}
    blackwell: {floor_scale: 0.892, compute_scale: 1.02, memory_scale: 0.901}
    blackwell-rtx: {floor_scale: 0.919, compute_scale: 1.14, memory_scale: 0.888}
    cdna3: {floor_scale: 1.16, compute_scale: 1.01, memory_scale: 1.18}
    cdna4: {floor_scale: 1.01, compute_scale: 1.04, memory_scale: 0.932}
Qwen3.5:
  shared: {bandwidth_share: 0.81, expert_bandwidth_share: 0.853, kv_bandwidth_share: 0.881, compute_share: 0.565,
    expert_compute_share: 0.465, attention_compute_share: 0.433, scan_compute_share: 0.0327, link_share: 0.659,
    unpacked_bandwidth_share: 0.901, unpacked_compute_share: 0.621, narrow_gain: 0.549, ridge_sharpness: 1.94,
    activation_passes: 7.72, dispatch_passes: 5.9, logit_passes: 4.09, routing_evenness: 1.43, prefill_overlap_share: 0.337,
    layer_us: 15.8, stage_us: 41.9, expert_layer_us: 26.2, quantise_us: 5.18, floor_growth: 0.0594,
    collective_us: 6.21, collective_growth: 0.485, all_to_all_us: 46.0, collective_ramp: 0.524, step_ms: 0.333,
    request_us: 5.67, draft_pass_ms: 0.307, eager_layer_us: 302.0, frontend_ms: 16.5}
  engines:
    vllm: {floor_scale: 1.08, compute_scale: 1.08, request_us: 1.0, draft_pass_ms: 0.997, eager_layer_us: 0.983}
    sglang: {floor_scale: 1.05, compute_scale: 1.11, request_us: 1.03, draft_pass_ms: 1.0, eager_layer_us: 1.04}
    trtllm: {floor_scale: 0.855, compute_scale: 0.852, request_us: 0.99, draft_pass_ms: 1.0, eager_layer_us: 1.01}
    atom: {floor_scale: 1.07, compute_scale: 1.04, request_us: 0.998, draft_pass_ms: 1.0, eager_layer_us: 1.0}
  generations:
    ampere: {floor_scale: 1.01, compute_scale: 0.876, memory_scale: 1.05}
    hopper: {floor_scale: 1.04, compute_scale: 1.02, memory_scale: 0.991}
    blackwell: {floor_scale: 0.864, compute_scale: 1.01, memory_scale: 0.894}
    blackwell-rtx: {floor_scale: 0.977, compute_scale: 1.11, memory_scale: 0.898}
    cdna3: {floor_scale: 1.17, compute_scale: 1.02, memory_scale: 1.18}
    cdna4: {floor_scale: 0.992, compute_scale: 1.05, memory_scale: 0.93}
gpt-oss:
  shared: {bandwidth_share: 0.828, expert_bandwidth_share: 0.84, kv_bandwidth_share: 0.954, compute_share: 0.55,
    expert_compute_share: 0.53, attention_compute_share: 0.426, scan_compute_share: 0.0341, link_share: 0.637,
    unpacked_bandwidth_share: 0.989, unpacked_compute_share: 0.63, narrow_gain: 0.521, ridge_sharpness: 2.08,
    activation_passes: 7.57, dispatch_passes: 6.11, logit_passes: 4.06, routing_evenness: 1.41, prefill_overlap_share: 0.34,
    layer_us: 15.0, stage_us: 35.4, expert_layer_us: 24.9, quantise_us: 6.08, floor_growth: 0.0613,
    collective_us: 6.62, collective_growth: 0.542, all_to_all_us: 54.4, collective_ramp: 0.537, step_ms: 0.366,
    request_us: 6.02, draft_pass_ms: 0.303, eager_layer_us: 321.0, frontend_ms: 17.1}
  engines:
    vllm: {floor_scale: 1.04, compute_scale: 1.11, request_us: 1.0, draft_pass_ms: 0.997, eager_layer_us: 0.995}
    sglang: {floor_scale: 1.02, compute_scale: 1.06, request_us: 1.02, draft_pass_ms: 1.0, eager_layer_us: 1.02}
    trtllm: {floor_scale: 0.886, compute_scale: 0.856, request_us: 1.0, draft_pass_ms: 1.0, eager_layer_us: 1.03}
    atom: {floor_scale: 1.08, compute_scale: 1.04, request_us: 1.0, draft_pass_ms: 1.0, eager_layer_us: 0.997}
  generations:
    ampere: {floor_scale: 1.0, compute_scale: 0.866, memory_scale: 1.07}
    hopper: {floor_scale: 1.0, compute_scale: 0.965, memory_scale: 1.01}
    blackwell: {floor_scale: 0.937, compute_scale: 1.0, memory_scale: 0.907}
    blackwell-rtx: {floor_scale: 0.923, compute_scale: 1.19, memory_scale: 0.874}
    cdna3: {floor_scale: 1.16, compute_scale: 1.02, memory_scale: 1.18}
    cdna4: {floor_scale: 1.01, compute_scale: 1.05, memory_scale: 0.974}
