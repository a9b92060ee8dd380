version: 1
responses: 128
overconfidence: 1.29
bias: 0.3
domains:
  math: {conditional: [0.9053, 0.8899, 0.8878, 0.8854, 0.8872, 0.8906, 0.8824]}
  code: {conditional: [0.8857, 0.8719, 0.8598, 0.8608, 0.8579, 0.8594, 0.851]}
  chat: {conditional: [0.7353, 0.7376, 0.7402, 0.7441, 0.7583, 0.7656, 0.7609]}
provenance:
  model: Qwen3-4B
  source: >-
    The outcomes of qwen3-4b-dspark, with confidences as overconfident as the raw head in Figure 6
    of the DSpark paper (arXiv 2607.05147).
