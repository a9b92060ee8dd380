# Data sheets. `unchecked` lists the figures that were not compared with a source. Where it has
# memory_gib beside a source, the figure is what the driver reports, a little under the source's.
# No host_link_gb_s was compared with a source. Two GPUs share the link of a Grace CPU.
- name: A100-SXM4-80GB
  generation: ampere
  aliases: [a100, a100-sxm, a100-80gb, a100-sxm4]
  memory_gib: 80
  bandwidth_gb_s: 2039
  bf16_tflops: 312
  link_gb_s: 300
  network_gb_s: 25
  host_link_gb_s: 32
  source: NVIDIA's system file a100_sxm.yaml in aisimulate 0.13.0.dev.
- name: A100-PCIe-80GB
  generation: ampere
  aliases: [a100-pcie]
  memory_gib: 80
  bandwidth_gb_s: 1935
  bf16_tflops: 312
  link_gb_s: 32
  network_gb_s: 25
  host_link_gb_s: 32
  source: NVIDIA's system file a100_pcie.yaml in aisimulate 0.13.0.dev.
- name: L4
  generation: ada
  memory_gib: 22.5
  bandwidth_gb_s: 300
  bf16_tflops: 121
  fp8_tflops: 242
  link_gb_s: 32
  network_gb_s: 25
  host_link_gb_s: 32
  source: NVIDIA's system file l4.yaml in aisimulate 0.13.0.dev.
  unchecked: [memory_gib]
- name: L40S
  generation: ada
  memory_gib: 45
  bandwidth_gb_s: 864
  bf16_tflops: 362
  fp8_tflops: 733
  link_gb_s: 32
  network_gb_s: 50
  host_link_gb_s: 32
  source: NVIDIA's system file l40s.yaml in aisimulate 0.13.0.dev.
- name: H100
  generation: hopper
  aliases: [h100-sxm, h100-sxm5, h100-80gb, h100-80gb-hbm3]
  memory_gib: 79.6
  bandwidth_gb_s: 3350
  bf16_tflops: 989
  fp8_tflops: 1978
  link_gb_s: 450
  network_gb_s: 50
  source: NVIDIA's system file h100_sxm.yaml in aisimulate 0.13.0.dev.
  unchecked: [memory_gib]
- name: H100-PCIe
  generation: hopper
  memory_gib: 79.6
  bandwidth_gb_s: 2000
  bf16_tflops: 756
  fp8_tflops: 1513
  link_gb_s: 64
  network_gb_s: 50
  source: NVIDIA's system file h100_pcie.yaml in aisimulate 0.13.0.dev.
  unchecked: [memory_gib]
- name: H100-NVL
  generation: hopper
  memory_gib: 93.6
  bandwidth_gb_s: 3900
  bf16_tflops: 835
  fp8_tflops: 1671
  link_gb_s: 300
  gpus_per_node: 2
  network_gb_s: 50
  source: The maker's data sheet, quoted from memory.
  unchecked: [memory_gib, bandwidth_gb_s, bf16_tflops, fp8_tflops, link_gb_s, network_gb_s]
- name: H20
  generation: hopper
  memory_gib: 95.6
  bandwidth_gb_s: 4000
  bf16_tflops: 148
  fp8_tflops: 296
  link_gb_s: 450
  network_gb_s: 50
  source: The maker's data sheet, quoted from memory.
  unchecked: [memory_gib, bandwidth_gb_s, bf16_tflops, fp8_tflops, link_gb_s, network_gb_s]
- name: H200
  generation: hopper
  aliases: [h200-sxm]
  memory_gib: 140.4
  bandwidth_gb_s: 4800
  bf16_tflops: 989
  fp8_tflops: 1978
  link_gb_s: 450
  network_gb_s: 50
  source: NVIDIA's system file h200_sxm.yaml in aisimulate 0.13.0.dev.
  unchecked: [memory_gib]
- name: B200
  generation: blackwell
  aliases: [b200-sxm]
  memory_gib: 179.1
  bandwidth_gb_s: 7700
  bf16_tflops: 2250
  fp8_tflops: 4500
  fp4_tflops: 9000
  link_gb_s: 900
  network_gb_s: 50
  source: NVIDIA's system file b200_sxm.yaml in aisimulate 0.13.0.dev.
  unchecked: [memory_gib]
- name: B300
  generation: blackwell
  aliases: [b300-sxm]
  memory_gib: 268.6
  bandwidth_gb_s: 7750
  bf16_tflops: 2250
  fp8_tflops: 4500
  fp4_tflops: 14000
  link_gb_s: 900
  network_gb_s: 100
  source: NVIDIA's system file b300_sxm.yaml in aisimulate 0.13.0.dev.
- name: GB200
  generation: blackwell
  aliases: [gb200-nvl72]
  memory_gib: 185
  bandwidth_gb_s: 8000
  bf16_tflops: 2500
  fp8_tflops: 5000
  fp4_tflops: 10000
  link_gb_s: 900
  gpus_per_node: 72
  network_gb_s: 50
  host_link_gb_s: 225
  source: NVIDIA's system file gb200.yaml in aisimulate 0.13.0.dev.
  unchecked: [gpus_per_node, network_gb_s]
- name: GB300
  generation: blackwell
  aliases: [gb300-nvl72]
  memory_gib: 277.5
  bandwidth_gb_s: 8000
  bf16_tflops: 2500
  fp8_tflops: 5000
  fp4_tflops: 15000
  link_gb_s: 900
  gpus_per_node: 72
  network_gb_s: 100
  host_link_gb_s: 225
  source: NVIDIA's system file gb300.yaml in aisimulate 0.13.0.dev.
  unchecked: [gpus_per_node, network_gb_s]
- name: GB10
  generation: blackwell-rtx
  aliases: [dgx-spark]
  memory_gib: 119.7
  bandwidth_gb_s: 273
  bf16_tflops: 125
  # Its FP8 and FP4 arithmetic is left out: in the corpus vLLM mostly runs Marlin kernels on it.
  link_gb_s: 25
  gpus_per_node: 1
  network_gb_s: 25
  source: The maker's data sheet, quoted from memory.
  unchecked: [memory_gib, bandwidth_gb_s, bf16_tflops, link_gb_s, network_gb_s]
- name: RTX-4090
  generation: ada
  aliases: ['4090']
  memory_gib: 24
  bandwidth_gb_s: 1008
  bf16_tflops: 165
  fp8_tflops: 330
  link_gb_s: 32
  network_gb_s: 25
  host_link_gb_s: 32
  source: The maker's data sheet, quoted from memory.
  unchecked: [memory_gib, bandwidth_gb_s, bf16_tflops, fp8_tflops, link_gb_s, network_gb_s]
- name: RTX-5090
  generation: blackwell-rtx
  aliases: ['5090']
  memory_gib: 31.8
  bandwidth_gb_s: 1792
  bf16_tflops: 210
  fp8_tflops: 419
  fp4_tflops: 1676
  link_gb_s: 64
  network_gb_s: 25
  source: The maker's data sheet, quoted from memory.
  unchecked: [memory_gib, bandwidth_gb_s, bf16_tflops, fp8_tflops, fp4_tflops, link_gb_s, network_gb_s]
- name: RTX-PRO-6000-Server
  generation: blackwell-rtx
  aliases: [rtx-pro-6000]
  memory_gib: 95.6
  bandwidth_gb_s: 1792
  bf16_tflops: 468
  fp8_tflops: 936
  fp4_tflops: 1871
  link_gb_s: 64
  network_gb_s: 50
  source: NVIDIA's system file rtx_pro_6000_server.yaml in aisimulate 0.13.0.dev.
- name: RTX-PRO-6000-MaxQ
  generation: blackwell-rtx
  memory_gib: 95.6
  bandwidth_gb_s: 1792
  bf16_tflops: 439
  fp8_tflops: 878
  fp4_tflops: 1756
  link_gb_s: 64
  network_gb_s: 25
  source: The maker's data sheet, quoted from memory.
  unchecked: [memory_gib, bandwidth_gb_s, bf16_tflops, fp8_tflops, fp4_tflops, link_gb_s, network_gb_s]
- name: MI300X
  generation: cdna3
  aliases: [mi300]
  memory_gib: 192
  bandwidth_gb_s: 5300
  bf16_tflops: 1307
  fp8_tflops: 2615
  link_gb_s: 448
  network_gb_s: 50
  source: The maker's data sheet, quoted from memory.
  unchecked: [memory_gib, bandwidth_gb_s, bf16_tflops, fp8_tflops, link_gb_s, network_gb_s]
- name: MI325X
  generation: cdna3
  aliases: [mi325]
  memory_gib: 256
  bandwidth_gb_s: 6000
  bf16_tflops: 1307
  fp8_tflops: 2615
  link_gb_s: 448
  network_gb_s: 50
  source: The maker's data sheet, quoted from memory.
  unchecked: [memory_gib, bandwidth_gb_s, bf16_tflops, fp8_tflops, link_gb_s, network_gb_s]
- name: MI355X
  generation: cdna4
  aliases: [mi355]
  memory_gib: 288
  bandwidth_gb_s: 8000
  bf16_tflops: 2517
  fp8_tflops: 5033
  fp4_tflops: 10066
  link_gb_s: 538
  network_gb_s: 50
  source: The maker's data sheet, quoted from memory.
  unchecked: [memory_gib, bandwidth_gb_s, bf16_tflops, fp8_tflops, fp4_tflops, link_gb_s, network_gb_s]
