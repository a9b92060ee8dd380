version: 1
responses: 128
domains:
  math: {conditional: [0.8106, 0.8231, 0.8382, 0.8442, 0.8508, 0.8557, 0.8502]}
  code: {conditional: [0.771, 0.7737, 0.7812, 0.7913, 0.787, 0.7939, 0.784]}
  chat: {conditional: [0.5336, 0.5894, 0.6421, 0.6782, 0.7086, 0.7289, 0.7325]}
provenance:
  model: Qwen3-4B
  source: >-
    Generated from Eagle3's conditional acceptance in Figure 2 of the DSpark paper (arXiv
    2607.05147): blocks of 7, temperature 1.
  caveats:
    - Eagle3 has no confidence head. Its confidences here are as good as DSpark's.
