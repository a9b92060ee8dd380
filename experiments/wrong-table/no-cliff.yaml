version: 1
gpus: 4
verify:
  tokens: [1, 64, 1024]
  ms: [5.109, 7.9, 20.634]
draft:
  block: {requests: [1, 256], ms: [0.883, 5.38]}
provenance:
  kind: synthetic
  source: >-
    Three points of v4-flash-b300, joined by straight lines that go on past the largest CUDA graph.
    It does not know that a step takes five times as long there.
