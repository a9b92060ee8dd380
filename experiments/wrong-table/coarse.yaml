version: 1
gpus: 4
verify:
  tokens: [1, 64, 1024, 4096]
  ms: [5.109, 7.9, 20.634, 133.452]
draft:
  block: {requests: [1, 256], ms: [0.883, 5.38]}
provenance:
  kind: synthetic
  source: Four points of v4-flash-b300, joined by straight lines. It has no stairs.
