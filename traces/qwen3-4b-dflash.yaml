version: 1
responses: 128
domains:
  math: {conditional: [0.885, 0.827, 0.8198, 0.8338, 0.8414, 0.839, 0.8277]}
  code: {conditional: [0.8654, 0.8145, 0.7971, 0.8013, 0.8098, 0.8014, 0.777]}
  chat: {conditional: [0.7181, 0.6479, 0.6382, 0.6606, 0.682, 0.6919, 0.6877]}
provenance:
  model: Qwen3-4B
  source: >-
    Generated from DFlash's conditional acceptance in Figure 2 of the DSpark paper (arXiv
    2607.05147): blocks of 7, temperature 1.
  caveats:
    - DFlash has no confidence head. Its confidences here are as good as DSpark's.
