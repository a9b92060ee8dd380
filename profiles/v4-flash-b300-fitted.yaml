version: 1
gpus: 4
graph_limit: 1024
pipeline_steps: 1
verify:
  tokens: [1, 2, 4, 8, 16, 24, 32, 40, 48, 56, 64, 72, 80, 88, 96, 104, 112, 120, 128, 136, 144,
    152, 160, 168, 176, 184, 192, 200, 208, 216, 224, 232, 240, 248, 256, 272, 288, 304, 320, 336,
    352, 368, 384, 400, 416, 432, 448, 464, 480, 496, 512, 528, 544, 560, 576, 592, 608, 624, 640,
    656, 672, 688, 704, 720, 736, 752, 768, 784, 800, 816, 832, 848, 864, 880, 896, 912, 928, 944,
    960, 976, 992, 1008, 1024, 1536, 2048, 4096, 8192, 16384]
  ms: [5.926, 5.988, 5.988, 6.2, 6.487, 7.057, 7.264, 7.919, 8.05, 8.268, 9.164, 9.528, 9.867,
    10.093, 10.177, 10.496, 10.67, 10.981, 10.981, 11.489, 11.489, 13.131, 13.131, 13.212, 13.212,
    13.212, 13.212, 13.212, 13.212, 13.212, 13.212, 13.212, 13.212, 13.349, 13.349, 14.523, 14.644,
    16.129, 16.363, 16.91, 16.91, 16.91, 16.91, 16.91, 16.91, 17.015, 18.171, 18.55, 18.55, 18.818,
    18.818, 18.818, 18.818, 18.818, 18.818, 19.328, 19.81, 20.015, 20.139, 20.515, 20.599, 20.599,
    20.599, 20.599, 20.599, 20.599, 20.599, 20.77, 20.77, 20.984, 21.071, 21.553, 21.553, 21.686,
    22.228, 22.597, 22.69, 22.83, 22.83, 23.304, 23.401, 23.497, 23.935, 121.207, 121.207, 154.804,
    157.371, 272.475]
by_requests:
  requests: [1, 2, 4, 8, 16, 32, 64, 128, 256, 512, 1024]
  ms: [0.0, 0.41, 0.99, 1.81, 2.97, 4.61, 6.93, 10.211, 14.85, 21.411, 30.69]
draft:
  block:
    requests: [1, 2, 4, 8, 16, 24, 32, 40, 48, 56, 64, 72, 80, 88, 96, 104, 112, 120, 128, 136, 144,
      152, 160, 168, 176, 184, 192, 200, 208, 216, 224, 232, 240, 248, 256]
    ms: [0.883, 0.917, 0.997, 1.071, 1.317, 1.549, 1.606, 1.877, 1.994, 2.103, 2.274, 2.317, 2.417,
      2.623, 2.72, 2.751, 2.871, 3.049, 3.143, 3.306, 3.36, 3.743, 3.789, 3.931, 4.043, 4.194,
      4.311, 4.443, 4.52, 4.7, 4.829, 4.909, 5.063, 5.177, 5.38]
provenance:
  kind: fitted
  model: DeepSeek-V4-Flash-0731
  hardware: 4×B300, TP4
  source: >-
    The V4-Flash case of `dspark-sim validate`: 1.16 times the verify times of v4-flash-b300, plus
    0.99 ms × (√requests − 1). Fitted to vLLM's published throughput and TPOT without speculation
    and with 7 fixed drafts, at 1 to 256 requests.
  caveats:
    - No step was timed. The two cost terms were fitted together with an acceptance rate and a
      prompt length, on assumed length distributions, and other values may fit as well.
    - The shape by tokens and the drafter's times are the start-up table's, so any error in them
      remains. The square root is an assumed form, and is extrapolated past 256 requests.
    - There is no cost of context, no curve for an autoregressive drafter, and no KV size.
