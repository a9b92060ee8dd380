version: 1
domains:
  math: {accept_len: 6.1134, gamma: 7}
  code: {accept_len: 5.3814, gamma: 7}
  chat: {accept_len: 3.6404, gamma: 7}
overconfidence: 1.29 # with `bias`, the raw head of Figure 6
bias: 0.3
provenance:
  model: Qwen3-4B
  source: Generated from threshold 0 in Figure 5 of the DSpark paper (arXiv 2607.05147).
