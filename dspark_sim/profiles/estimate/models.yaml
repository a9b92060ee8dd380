# Derived from Hugging Face configs by benchmarks/model_catalogue.py.
MiniMaxAI/MiniMax-M2.5:
  architecture: &id026
    hidden_size: 3072
    vocab_size: 200064
    max_context: 196608
    attention:
    - {kind: full, layers: 62, heads: 48, kv_heads: 8, params: 37748736, kv_params: 6291456, kv_values: 2048.0,
      pair_flops: 24576}
    experts: {layers: 62, count: 256, active: 8, params: 14155776, width: 3072}
    mtp_layers: 3
  weights: fp8
  attention_weights: fp8
MiniMaxAI/MiniMax-M2.7:
  architecture: &id014
    hidden_size: 3072
    vocab_size: 200064
    max_context: 204800
    attention:
    - {kind: full, layers: 62, heads: 48, kv_heads: 8, params: 37748736, kv_params: 6291456, kv_values: 2048.0,
      pair_flops: 24576}
    experts: {layers: 62, count: 256, active: 8, params: 14155776, width: 3072}
    mtp_layers: 3
  weights: fp8
  attention_weights: fp8
Qwen/Qwen3-0.6B:
  architecture:
    hidden_size: 1024
    vocab_size: 151936
    tied_embeddings: true
    max_context: 40960
    attention:
    - {kind: full, layers: 28, heads: 16, kv_heads: 8, params: 4194304, kv_params: 2097152, kv_values: 2048.0,
      pair_flops: 8192}
    mlp_layers: 28
    mlp_params: 9437184
Qwen/Qwen3-1.7B:
  architecture:
    hidden_size: 2048
    vocab_size: 151936
    tied_embeddings: true
    max_context: 40960
    attention:
    - {kind: full, layers: 28, heads: 16, kv_heads: 8, params: 8388608, kv_params: 4194304, kv_values: 2048.0,
      pair_flops: 8192}
    mlp_layers: 28
    mlp_params: 37748736
Qwen/Qwen3-14B:
  architecture: &id001
    hidden_size: 5120
    vocab_size: 151936
    max_context: 40960
    attention:
    - {kind: full, layers: 40, heads: 40, kv_heads: 8, params: 52428800, kv_params: 10485760, kv_values: 2048.0,
      pair_flops: 20480}
    mlp_layers: 40
    mlp_params: 267386880
Qwen/Qwen3-14B-AWQ:
  architecture: *id001
  weights: int4
  attention_weights: int4
Qwen/Qwen3-14B-FP8:
  architecture: *id001
  weights: fp8
  attention_weights: fp8
Qwen/Qwen3-235B-A22B:
  architecture: &id002
    hidden_size: 4096
    vocab_size: 151936
    max_context: 40960
    attention:
    - {kind: full, layers: 94, heads: 64, kv_heads: 4, params: 67108864, kv_params: 4194304, kv_values: 1024.0,
      pair_flops: 32768}
    experts: {layers: 94, count: 128, active: 8, params: 18874368, width: 4096}
Qwen/Qwen3-235B-A22B-FP8:
  architecture: *id002
  weights: fp8
  attention_weights: fp8
Qwen/Qwen3-235B-A22B-Instruct-2507:
  architecture: &id003
    hidden_size: 4096
    vocab_size: 151936
    max_context: 262144
    attention:
    - {kind: full, layers: 94, heads: 64, kv_heads: 4, params: 67108864, kv_params: 4194304, kv_values: 1024.0,
      pair_flops: 32768}
    experts: {layers: 94, count: 128, active: 8, params: 18874368, width: 4096}
Qwen/Qwen3-235B-A22B-Instruct-2507-FP8:
  architecture: *id003
  weights: fp8
  attention_weights: fp8
Qwen/Qwen3-30B-A3B:
  architecture: &id004
    hidden_size: 2048
    vocab_size: 151936
    max_context: 40960
    attention:
    - {kind: full, layers: 48, heads: 32, kv_heads: 4, params: 16777216, kv_params: 2097152, kv_values: 1024.0,
      pair_flops: 16384}
    experts: {layers: 48, count: 128, active: 8, params: 4718592, width: 2048}
Qwen/Qwen3-30B-A3B-FP8:
  architecture: *id004
  weights: fp8
  attention_weights: fp8
Qwen/Qwen3-32B:
  architecture: &id005
    hidden_size: 5120
    vocab_size: 151936
    max_context: 40960
    attention:
    - {kind: full, layers: 64, heads: 64, kv_heads: 8, params: 83886080, kv_params: 10485760, kv_values: 2048.0,
      pair_flops: 32768}
    mlp_layers: 64
    mlp_params: 393216000
Qwen/Qwen3-32B-AWQ:
  architecture: *id005
  weights: int4
  attention_weights: int4
Qwen/Qwen3-32B-FP8:
  architecture: *id005
  weights: fp8
  attention_weights: fp8
Qwen/Qwen3-32B-FP8-Static-PerTensor:
  architecture: *id005
  weights: fp8
  attention_weights: fp8
  kv: fp8
Qwen/Qwen3-8B:
  architecture: &id006
    hidden_size: 4096
    vocab_size: 151936
    max_context: 40960
    attention:
    - {kind: full, layers: 36, heads: 32, kv_heads: 8, params: 33554432, kv_params: 8388608, kv_values: 2048.0,
      pair_flops: 16384}
    mlp_layers: 36
    mlp_params: 150994944
Qwen/Qwen3-8B-FP8:
  architecture: *id006
  weights: fp8
  attention_weights: fp8
Qwen/Qwen3-Coder-480B-A35B-Instruct:
  architecture:
    hidden_size: 6144
    vocab_size: 151936
    max_context: 262144
    attention:
    - {kind: full, layers: 62, heads: 96, kv_heads: 8, params: 150994944, kv_params: 12582912, kv_values: 2048.0,
      pair_flops: 49152}
    experts: {layers: 62, count: 160, active: 8, params: 47185920, width: 6144}
Qwen/Qwen3-VL-235B-A22B-Instruct:
  architecture: *id003
Qwen/Qwen3-VL-2B-Instruct:
  architecture:
    hidden_size: 2048
    vocab_size: 151936
    tied_embeddings: true
    max_context: 262144
    attention:
    - {kind: full, layers: 28, heads: 16, kv_heads: 8, params: 8388608, kv_params: 4194304, kv_values: 2048.0,
      pair_flops: 8192}
    mlp_layers: 28
    mlp_params: 37748736
Qwen/Qwen3-VL-30B-A3B-Instruct:
  architecture:
    hidden_size: 2048
    vocab_size: 151936
    max_context: 262144
    attention:
    - {kind: full, layers: 48, heads: 32, kv_heads: 4, params: 16777216, kv_params: 2097152, kv_values: 1024.0,
      pair_flops: 16384}
    experts: {layers: 48, count: 128, active: 8, params: 4718592, width: 2048}
Qwen/Qwen3-VL-32B-Instruct:
  architecture: &id007
    hidden_size: 5120
    vocab_size: 151936
    max_context: 262144
    attention:
    - {kind: full, layers: 64, heads: 64, kv_heads: 8, params: 83886080, kv_params: 10485760, kv_values: 2048.0,
      pair_flops: 32768}
    mlp_layers: 64
    mlp_params: 393216000
Qwen/Qwen3-VL-32B-Thinking:
  architecture: *id007
Qwen/Qwen3-VL-4B-Instruct:
  architecture:
    hidden_size: 2560
    vocab_size: 151936
    tied_embeddings: true
    max_context: 262144
    attention:
    - {kind: full, layers: 36, heads: 32, kv_heads: 8, params: 20971520, kv_params: 5242880, kv_values: 2048.0,
      pair_flops: 16384}
    mlp_layers: 36
    mlp_params: 74711040
Qwen/Qwen3-VL-8B-Instruct:
  architecture:
    hidden_size: 4096
    vocab_size: 151936
    max_context: 262144
    attention:
    - {kind: full, layers: 36, heads: 32, kv_heads: 8, params: 33554432, kv_params: 8388608, kv_values: 2048.0,
      pair_flops: 16384}
    mlp_layers: 36
    mlp_params: 150994944
Qwen/Qwen3.5-122B-A10B:
  architecture: &id008
    hidden_size: 3072
    vocab_size: 248320
    max_context: 262144
    attention:
    - {kind: linear, layers: 36, heads: 64, params: 88473600, state_bytes: 4268032, scan_flops: 6291456}
    - {kind: full, layers: 12, heads: 32, kv_heads: 2, params: 75497472, kv_params: 3145728, kv_values: 1024.0,
      pair_flops: 32768}
    experts: {layers: 48, count: 256, active: 8, params: 9437184, width: 3072, shared_params: 9437184}
    mtp_layers: 1
Qwen/Qwen3.5-122B-A10B-FP8:
  architecture: *id008
  weights: fp8
  attention_weights: fp8
Qwen/Qwen3.5-27B:
  architecture: &id010
    hidden_size: 5120
    vocab_size: 248320
    max_context: 262144
    attention:
    - {kind: linear, layers: 48, heads: 48, params: 115834880, state_bytes: 3207168, scan_flops: 4718592}
    - {kind: full, layers: 16, heads: 24, kv_heads: 4, params: 94371840, kv_params: 10485760, kv_values: 2048.0,
      pair_flops: 24576}
    mlp_layers: 64
    mlp_params: 267386880
    mtp_layers: 1
Qwen/Qwen3.5-35B-A3B:
  architecture: &id011
    hidden_size: 2048
    vocab_size: 248320
    max_context: 262144
    attention:
    - {kind: linear, layers: 30, heads: 32, params: 33685504, state_bytes: 2146304, scan_flops: 3145728}
    - {kind: full, layers: 10, heads: 16, kv_heads: 2, params: 25165824, kv_params: 2097152, kv_values: 1024.0,
      pair_flops: 16384}
    experts: {layers: 40, count: 256, active: 8, params: 3145728, width: 2048, shared_params: 3145728}
    mtp_layers: 1
Qwen/Qwen3.5-397B-A17B:
  architecture: &id009
    hidden_size: 4096
    vocab_size: 248320
    max_context: 262144
    attention:
    - {kind: linear, layers: 45, heads: 64, params: 117964800, state_bytes: 4268032, scan_flops: 6291456}
    - {kind: full, layers: 15, heads: 32, kv_heads: 2, params: 100663296, kv_params: 4194304, kv_values: 1024.0,
      pair_flops: 32768}
    experts: {layers: 60, count: 512, active: 10, params: 12582912, width: 4096, shared_params: 12582912}
    mtp_layers: 1
Qwen/Qwen3.5-397B-A17B-FP8:
  architecture: *id009
  weights: fp8
  attention_weights: fp8
Qwen/Qwen3.6-27B:
  architecture: *id010
Qwen/Qwen3.6-27B-FP8:
  architecture: *id010
  weights: fp8
  attention_weights: fp8
Qwen/Qwen3.6-35B-A3B:
  architecture: *id011
Qwen/Qwen3.6-35B-A3B-FP8:
  architecture: *id011
  weights: fp8
  attention_weights: fp8
Qwen/Qwen3.8-2.4T-A95B:
  architecture: &id012
    hidden_size: 8192
    vocab_size: 248320
    max_context: 262144
    attention:
    - {kind: linear, layers: 69, heads: 128, params: 438304768, state_bytes: 8511488, scan_flops: 12582912}
    - {kind: full, layers: 23, heads: 64, kv_heads: 4, params: 402653184, kv_params: 16777216, kv_values: 2048.0,
      pair_flops: 65536}
    experts: {layers: 92, count: 512, active: 10, params: 50331648, width: 8192, shared_params: 50331648}
    mtp_layers: 1
Qwen/Qwen3.8-2.4T-A95B-FP8:
  architecture: *id012
  weights: fp8
  attention_weights: fp8
RedHatAI/Qwen3.6-35B-A3B-NVFP4:
  architecture: *id011
  weights: nvfp4
XiaomiMiMo/MiMo-7B-Base:
  architecture:
    hidden_size: 4096
    vocab_size: 151680
    max_context: 32768
    attention:
    - {kind: full, layers: 36, heads: 32, kv_heads: 8, params: 33554432, kv_params: 8388608, kv_values: 2048.0,
      pair_flops: 16384}
    mlp_layers: 36
    mlp_params: 135266304
    mtp_layers: 1
amd/DeepSeek-R1-0528-MXFP4:
  architecture: &id013
    hidden_size: 7168
    vocab_size: 129280
    max_context: 163840
    attention:
    - {kind: latent, layers: 61, heads: 128, params: 171966464, copied_params: 15138816, kv_values: 576.0,
      pair_flops: 278528, prefill_pair_flops: 81920}
    mlp_layers: 3
    mlp_params: 396361728
    experts: {layers: 58, count: 256, active: 8, params: 44040192, width: 7168, shared_params: 44040192}
    mtp_layers: 1
  weights: mxfp4
amd/DeepSeek-R1-0528-MXFP4-MTP-MoEFP4:
  architecture: *id013
  weights: mxfp4
amd/DeepSeek-R1-0528-MXFP4-Preview:
  architecture: *id013
  weights: mxfp4
amd/GLM-5.1-MXFP4:
  architecture: &id023
    hidden_size: 6144
    vocab_size: 154880
    max_context: 202752
    attention:
    - {kind: sparse, layers: 78, heads: 64, params: 148897792, copied_params: 25493504, kv_values: 576.0,
      top_k: 2048, pair_flops: 139264, index_bytes: 132.0, index_pair_flops: 8192.0}
    mlp_layers: 3
    mlp_params: 226492416
    experts: {layers: 75, count: 256, active: 8, params: 37748736, width: 6144, shared_params: 37748736}
    mtp_layers: 1
  weights: mxfp4
amd/GLM-5.2-MXFP4:
  architecture: &id024
    hidden_size: 6144
    vocab_size: 154880
    max_context: 1048576
    attention:
    - {kind: sparse, layers: 21, heads: 64, params: 148897792, copied_params: 25493504, kv_values: 576.0,
      top_k: 2048, pair_flops: 139264, index_bytes: 132.0, index_pair_flops: 8192.0}
    - {kind: sparse, layers: 57, heads: 64, params: 148897792, copied_params: 16121856, kv_values: 576.0,
      top_k: 2048, pair_flops: 139264}
    mlp_layers: 3
    mlp_params: 226492416
    experts: {layers: 75, count: 256, active: 8, params: 37748736, width: 6144, shared_params: 37748736}
    mtp_layers: 1
  weights: mxfp4
amd/Kimi-K2.5-MXFP4:
  architecture: &id019
    hidden_size: 7168
    vocab_size: 163840
    max_context: 262144
    attention:
    - {kind: latent, layers: 61, heads: 64, params: 85983232, copied_params: 15138816, kv_values: 576.0,
      pair_flops: 139264, prefill_pair_flops: 40960}
    mlp_layers: 1
    mlp_params: 396361728
    experts: {layers: 60, count: 384, active: 8, params: 44040192, width: 7168, shared_params: 44040192}
  weights: mxfp4
amd/Llama-3.3-70B-Instruct-MXFP4-Preview:
  architecture: &id016
    hidden_size: 8192
    vocab_size: 128256
    max_context: 131072
    attention:
    - {kind: full, layers: 80, heads: 64, kv_heads: 8, params: 134217728, kv_params: 16777216, kv_values: 2048.0,
      pair_flops: 32768}
    mlp_layers: 80
    mlp_params: 704643072
  weights: mxfp4
  attention_weights: mxfp4
amd/MiniMax-M2.7-MXFP4:
  architecture: *id014
  weights: mxfp4
amd/Qwen3.5-397B-A17B-MXFP4:
  architecture: *id009
  weights: mxfp4
cyankiwi/Qwen3.6-27B-AWQ-INT4:
  architecture: *id010
  weights: int4
  attention_weights: int4
deepseek-ai/DeepSeek-R1:
  architecture: *id013
  weights: fp8
  attention_weights: fp8
deepseek-ai/DeepSeek-R1-0528:
  architecture: *id013
  weights: fp8
  attention_weights: fp8
deepseek-ai/DeepSeek-V3:
  architecture: *id013
  weights: fp8
  attention_weights: fp8
deepseek-ai/DeepSeek-V3.2:
  architecture: &id020
    hidden_size: 7168
    vocab_size: 129280
    max_context: 163840
    attention:
    - {kind: sparse, layers: 61, heads: 128, params: 171966464, copied_params: 29097984, kv_values: 576.0,
      top_k: 2048, pair_flops: 278528, index_bytes: 132.0, index_pair_flops: 16384.0}
    mlp_layers: 3
    mlp_params: 396361728
    experts: {layers: 58, count: 256, active: 8, params: 44040192, width: 7168, shared_params: 44040192}
    mtp_layers: 1
  weights: fp8
  attention_weights: fp8
deepseek-ai/DeepSeek-V4-Flash:
  architecture: &id021
    hidden_size: 4096
    vocab_size: 129280
    max_context: 1048576
    attention:
    - {kind: sliding, layers: 2, heads: 64, params: 100663296, copied_params: 6291456, window: 128,
      window_values: 512, pair_flops: 131072}
    - {kind: compressed, layers: 21, heads: 64, params: 100663296, copied_params: 23855104, kv_values: 128.0,
      top_k: 2048, window: 128, window_values: 512, pair_flops: 131072, compression: 4, index_bytes: 33.0,
      index_pair_flops: 4096.0}
    - {kind: compressed, layers: 20, heads: 64, params: 100663296, copied_params: 10485760, kv_values: 4.0,
      window: 128, window_values: 512, pair_flops: 131072, compression: 128}
    experts: {layers: 43, count: 256, active: 6, params: 25165824, width: 4096, shared_params: 25165824}
    residual_streams: 4
    mtp_layers: 1
  weights: mxfp4
  attention_weights: fp8
  kv: fp8
deepseek-ai/DeepSeek-V4-Pro:
  architecture: &id022
    hidden_size: 7168
    vocab_size: 129280
    max_context: 1048576
    attention:
    - {kind: compressed, layers: 31, heads: 128, params: 285212672, copied_params: 22020096, kv_values: 4.0,
      window: 128, window_values: 512, pair_flops: 262144, compression: 128}
    - {kind: compressed, layers: 30, heads: 128, params: 285212672, copied_params: 43319296, kv_values: 128.0,
      top_k: 4096, window: 128, window_values: 512, pair_flops: 262144, compression: 4, index_bytes: 33.0,
      index_pair_flops: 4096.0}
    experts: {layers: 61, count: 384, active: 6, params: 66060288, width: 7168, shared_params: 66060288}
    residual_streams: 4
    mtp_layers: 1
  weights: mxfp4
  attention_weights: fp8
  kv: fp8
google/gemma-4-26B-A4B:
  architecture: &id015
    hidden_size: 2816
    vocab_size: 262144
    tied_embeddings: true
    max_context: 262144
    attention:
    - {kind: sliding, layers: 25, heads: 16, kv_heads: 8, params: 23068672, kv_params: 11534336, window: 1024,
      window_values: 4096, pair_flops: 16384}
    - {kind: full, layers: 5, heads: 16, kv_heads: 2, params: 46137344, kv_params: 2883584, kv_values: 2048.0,
      pair_flops: 32768}
    mlp_layers: 30
    mlp_params: 17842176
    experts: {layers: 30, count: 128, active: 8, params: 5947392, width: 2816}
google/gemma-4-26B-A4B-it:
  architecture: *id015
google/gemma-4-31B-it:
  architecture: &id025
    hidden_size: 5376
    vocab_size: 262144
    tied_embeddings: true
    max_context: 262144
    attention:
    - {kind: sliding, layers: 50, heads: 32, kv_heads: 16, params: 88080384, kv_params: 44040192,
      window: 1024, window_values: 8192, pair_flops: 32768}
    - {kind: full, layers: 10, heads: 32, kv_heads: 4, params: 176160768, kv_params: 11010048, kv_values: 4096.0,
      pair_flops: 65536}
    mlp_layers: 60
    mlp_params: 346816512
hugging-quants/Meta-Llama-3.1-8B-Instruct-AWQ-INT4:
  architecture: &id017
    hidden_size: 4096
    vocab_size: 128256
    max_context: 131072
    attention:
    - {kind: full, layers: 32, heads: 32, kv_heads: 8, params: 33554432, kv_params: 8388608, kv_values: 2048.0,
      pair_flops: 16384}
    mlp_layers: 32
    mlp_params: 176160768
  weights: int4
  attention_weights: int4
meta-llama/Llama-3.1-405B-Instruct:
  architecture: &id018
    hidden_size: 16384
    vocab_size: 128256
    max_context: 131072
    attention:
    - {kind: full, layers: 126, heads: 128, kv_heads: 8, params: 536870912, kv_params: 33554432, kv_values: 2048.0,
      pair_flops: 65536}
    mlp_layers: 126
    mlp_params: 2617245696
meta-llama/Llama-3.1-70B-Instruct:
  architecture: *id016
meta-llama/Llama-3.1-8B:
  architecture: *id017
meta-llama/Llama-3.1-8B-Instruct:
  architecture: *id017
meta-llama/Llama-3.3-70B-Instruct:
  architecture: *id016
meta-llama/Llama-4-Maverick-17B-128E-Instruct:
  architecture:
    hidden_size: 5120
    vocab_size: 202048
    max_context: 1048576
    attention:
    - {kind: sliding, layers: 36, heads: 40, kv_heads: 8, params: 52428800, kv_params: 10485760, window: 8192,
      window_values: 2048, pair_flops: 20480}
    - {kind: full, layers: 12, heads: 40, kv_heads: 8, params: 52428800, kv_params: 10485760, kv_values: 2048.0,
      pair_flops: 20480}
    mlp_layers: 24
    mlp_params: 251658240
    experts: {layers: 24, count: 128, active: 1, params: 125829120, width: 5120, shared_params: 125829120}
meta-llama/Llama-4-Scout-17B-16E-Instruct:
  architecture:
    hidden_size: 5120
    vocab_size: 202048
    max_context: 10485760
    attention:
    - {kind: sliding, layers: 36, heads: 40, kv_heads: 8, params: 52428800, kv_params: 10485760, window: 8192,
      window_values: 2048, pair_flops: 20480}
    - {kind: full, layers: 12, heads: 40, kv_heads: 8, params: 52428800, kv_params: 10485760, kv_values: 2048.0,
      pair_flops: 20480}
    mlp_params: 251658240
    experts: {layers: 48, count: 16, active: 1, params: 125829120, width: 5120, shared_params: 125829120}
meta-llama/Meta-Llama-3.1-405B:
  architecture: *id018
meta-llama/Meta-Llama-3.1-70B:
  architecture: *id016
meta-llama/Meta-Llama-3.1-8B:
  architecture: *id017
meta-models/Muse-Glimmer-30B:
  architecture:
    hidden_size: 6656
    vocab_size: 202048
    max_context: 131072
    attention:
    - {kind: sliding, layers: 39, heads: 32, kv_heads: 2, params: 54525952, kv_params: 3407872, window: 2048,
      window_values: 512, pair_flops: 16384}
    - {kind: full, layers: 13, heads: 32, kv_heads: 2, params: 54525952, kv_params: 3407872, kv_values: 512.0,
      pair_flops: 16384}
    mlp_layers: 52
    mlp_params: 398721024
mistralai/Mixtral-8x22B-v0.1:
  architecture:
    hidden_size: 6144
    vocab_size: 32000
    max_context: 65536
    attention:
    - {kind: full, layers: 56, heads: 48, kv_heads: 8, params: 75497472, kv_params: 12582912, kv_values: 2048.0,
      pair_flops: 24576}
    experts: {layers: 56, count: 8, active: 2, params: 301989888, width: 6144}
mistralai/Mixtral-8x7B-v0.1:
  architecture:
    hidden_size: 4096
    vocab_size: 32000
    max_context: 32768
    attention:
    - {kind: full, layers: 32, heads: 32, kv_heads: 8, params: 33554432, kv_params: 8388608, kv_values: 2048.0,
      pair_flops: 16384}
    experts: {layers: 32, count: 8, active: 2, params: 176160768, width: 4096}
moonshotai/Kimi-K2-Instruct:
  architecture:
    hidden_size: 7168
    vocab_size: 163840
    max_context: 131072
    attention:
    - {kind: latent, layers: 61, heads: 64, params: 85983232, copied_params: 15138816, kv_values: 576.0,
      pair_flops: 139264, prefill_pair_flops: 40960}
    mlp_layers: 1
    mlp_params: 396361728
    experts: {layers: 60, count: 384, active: 8, params: 44040192, width: 7168, shared_params: 44040192}
  weights: fp8
  attention_weights: fp8
moonshotai/Kimi-K2.5:
  architecture: *id019
  weights: int4
nvidia/DeepSeek-R1-0528-FP4-V2:
  architecture: *id013
  weights: nvfp4
nvidia/DeepSeek-V3.1-NVFP4:
  architecture: *id013
  weights: nvfp4
  kv: fp8
nvidia/DeepSeek-V3.2-NVFP4:
  architecture: *id020
  weights: nvfp4
  kv: fp8
nvidia/DeepSeek-V4-Flash-NVFP4:
  architecture: *id021
  weights: nvfp4
  attention_weights: fp8
  kv: fp8
nvidia/DeepSeek-V4-Pro-NVFP4:
  architecture: *id022
  weights: nvfp4
  attention_weights: fp8
  kv: fp8
nvidia/GLM-5-NVFP4:
  architecture: *id023
  weights: nvfp4
  kv: fp8
nvidia/GLM-5.1-NVFP4:
  architecture: *id023
  weights: nvfp4
  kv: fp8
nvidia/GLM-5.2-NVFP4:
  architecture: *id024
  weights: nvfp4
  kv: fp8
nvidia/GLM-5.3-NVFP4:
  architecture: *id024
  weights: nvfp4
  kv: fp8
nvidia/Gemma-4-26B-A4B-NVFP4:
  architecture: *id015
  weights: nvfp4
  kv: fp8
nvidia/Gemma-4-31B-IT-NVFP4:
  architecture: *id025
  weights: nvfp4
  kv: fp8
nvidia/Kimi-K2.5-NVFP4:
  architecture: *id019
  weights: nvfp4
nvidia/Kimi-K2.6-NVFP4:
  architecture: *id019
  weights: nvfp4
  kv: fp8
nvidia/Kimi-K2.7-Code-NVFP4:
  architecture: *id019
  weights: nvfp4
  kv: fp8
nvidia/Llama-3.1-70B-Instruct-FP8:
  architecture: *id016
  weights: fp8
  attention_weights: fp8
  kv: fp8
nvidia/Llama-3.1-8B-Instruct-FP8:
  architecture: *id017
  weights: fp8
  attention_weights: fp8
nvidia/MiniMax-M2.5-NVFP4:
  architecture: *id026
  weights: nvfp4
  kv: fp8
nvidia/MiniMax-M2.7-NVFP4:
  architecture: *id026
  weights: nvfp4
  kv: fp8
nvidia/NVIDIA-Nemotron-3-Nano-30B-A3B-BF16:
  architecture: &id027
    hidden_size: 2688
    vocab_size: 131072
    max_context: 262144
    attention:
    - {kind: mamba, layers: 23, heads: 64, params: 38707200, state_bytes: 2134016, scan_flops: 2097152}
    - {kind: full, layers: 6, heads: 32, kv_heads: 2, params: 22020096, kv_params: 1376256, kv_values: 512.0,
      pair_flops: 16384}
    experts: {layers: 23, count: 128, active: 6, params: 9977856, width: 2688, shared_params: 19955712}
nvidia/NVIDIA-Nemotron-3-Nano-30B-A3B-FP8:
  architecture: *id027
  weights: fp8
  attention_weights: fp8
nvidia/NVIDIA-Nemotron-3-Nano-30B-A3B-NVFP4:
  architecture: *id027
  weights: nvfp4
  attention_weights: nvfp4
  kv: fp8
nvidia/NVIDIA-Nemotron-3-Super-120B-A12B-FP8:
  architecture: &id028
    hidden_size: 4096
    vocab_size: 131072
    max_context: 262144
    attention:
    - {kind: mamba, layers: 40, heads: 128, params: 109576192, state_bytes: 4255744, scan_flops: 4194304}
    - {kind: full, layers: 8, heads: 32, kv_heads: 2, params: 33554432, kv_params: 2097152, kv_values: 512.0,
      pair_flops: 16384}
    experts: {layers: 40, count: 512, active: 22, params: 5505024, width: 1024, shared_params: 52428800}
    mtp_layers: 1
  weights: fp8
  attention_weights: fp8
  kv: fp8
nvidia/NVIDIA-Nemotron-3-Super-120B-A12B-NVFP4:
  architecture: *id028
  weights: nvfp4
  kv: fp8
nvidia/NVIDIA-Nemotron-3-Ultra-550B-A55B-BF16:
  architecture: &id029
    hidden_size: 8192
    vocab_size: 131072
    max_context: 262144
    attention:
    - {kind: mamba, layers: 48, heads: 256, params: 421527552, state_bytes: 8499200, scan_flops: 8388608}
    - {kind: full, layers: 12, heads: 64, kv_heads: 2, params: 134217728, kv_params: 4194304, kv_values: 512.0,
      pair_flops: 32768}
    experts: {layers: 48, count: 512, active: 22, params: 20971520, width: 2048, shared_params: 201326592}
    mtp_layers: 1
nvidia/NVIDIA-Nemotron-3-Ultra-550B-A55B-FP8:
  architecture: *id029
  weights: fp8
  attention_weights: fp8
  kv: fp8
nvidia/NVIDIA-Nemotron-3-Ultra-550B-A55B-NVFP4:
  architecture: *id029
  weights: nvfp4
  kv: fp8
nvidia/NVIDIA-Nemotron-3.5-Lightning-30B-A3B-NVFP4:
  architecture:
    hidden_size: 2688
    vocab_size: 131072
    max_context: 1048576
    attention:
    - {kind: mamba, layers: 23, heads: 64, params: 38707200, state_bytes: 2134016, scan_flops: 2097152}
    - {kind: full, layers: 6, heads: 32, kv_heads: 2, params: 22020096, kv_params: 1376256, kv_values: 512.0,
      pair_flops: 16384}
    experts: {layers: 23, count: 128, active: 6, params: 9977856, width: 2688, shared_params: 19955712}
    mtp_layers: 1
  weights: nvfp4
  attention_weights: fp8
  kv: fp8
nvidia/Nemotron-H-56B-Base-8K:
  architecture:
    hidden_size: 8192
    vocab_size: 131072
    max_context: 8192
    attention:
    - {kind: mamba, layers: 54, heads: 256, params: 438304768, state_bytes: 8511488, scan_flops: 16777216}
    - {kind: full, layers: 10, heads: 64, kv_heads: 8, params: 134217728, kv_params: 16777216, kv_values: 2048.0,
      pair_flops: 32768}
    mlp_layers: 54
    mlp_params: 536870912
nvidia/Qwen3-235B-A22B-NVFP4:
  architecture: *id002
  weights: nvfp4
  attention_weights: nvfp4
  kv: fp8
nvidia/Qwen3.5-122B-A10B-NVFP4:
  architecture: *id008
  weights: nvfp4
  kv: fp8
nvidia/Qwen3.5-397B-A17B-NVFP4:
  architecture: *id009
  weights: nvfp4
  kv: fp8
nvidia/Qwen3.6-27B-NVFP4:
  architecture: *id010
  weights: nvfp4
  attention_weights: fp8
  kv: fp8
nvidia/Qwen3.6-35B-A3B-NVFP4:
  architecture: *id011
  weights: nvfp4
  attention_weights: fp8
  kv: fp8
openai/gpt-oss-120b:
  architecture:
    hidden_size: 2880
    vocab_size: 201088
    max_context: 131072
    attention:
    - {kind: sliding, layers: 18, heads: 64, kv_heads: 8, params: 23592960, kv_params: 2949120, window: 128,
      window_values: 1024, pair_flops: 16384}
    - {kind: full, layers: 18, heads: 64, kv_heads: 8, params: 23592960, kv_params: 2949120, kv_values: 1024.0,
      pair_flops: 16384}
    experts: {layers: 36, count: 128, active: 4, params: 24883200, width: 2880}
  weights: mxfp4
openai/gpt-oss-20b:
  architecture:
    hidden_size: 2880
    vocab_size: 201088
    max_context: 131072
    attention:
    - {kind: sliding, layers: 12, heads: 64, kv_heads: 8, params: 23592960, kv_params: 2949120, window: 128,
      window_values: 1024, pair_flops: 16384}
    - {kind: full, layers: 12, heads: 64, kv_heads: 8, params: 23592960, kv_params: 2949120, kv_values: 1024.0,
      pair_flops: 16384}
    experts: {layers: 24, count: 32, active: 4, params: 24883200, width: 2880}
  weights: mxfp4
prithivMLmods/gemma-4-31B-it-qat-FP8:
  architecture: *id025
  weights: fp8
  attention_weights: fp8
sgl-project/DeepSeek-V4-Flash-FP8:
  architecture: *id021
  weights: fp8
  attention_weights: fp8
  kv: fp8
sgl-project/DeepSeek-V4-Pro-FP8:
  architecture: *id022
  weights: fp8
  attention_weights: fp8
  kv: fp8
zai-org/GLM-4.7-Flash:
  architecture:
    hidden_size: 2048
    vocab_size: 154880
    max_context: 202752
    attention:
    - {kind: latent, layers: 47, heads: 20, params: 19005440, copied_params: 2752512, kv_values: 576.0,
      pair_flops: 43520, prefill_pair_flops: 20480}
    mlp_layers: 1
    mlp_params: 62914560
    experts: {layers: 46, count: 64, active: 4, params: 9437184, width: 2048, shared_params: 9437184}
    mtp_layers: 1
zai-org/GLM-5:
  architecture: *id023
zai-org/GLM-5-FP8:
  architecture: *id023
  weights: fp8
  attention_weights: fp8
zai-org/GLM-5.1:
  architecture: *id023
zai-org/GLM-5.1-FP8:
  architecture: *id023
  weights: fp8
  attention_weights: fp8
zai-org/GLM-5.2:
  architecture: *id024
zai-org/GLM-5.2-FP8:
  architecture: *id024
  weights: fp8
  attention_weights: fp8
zai-org/GLM-5.3:
  architecture: *id024
zai-org/GLM-5.3-FP8:
  architecture: *id024
  weights: fp8
  attention_weights: fp8
