version: 1
seed: 5
responses: 32
auc: 0.8
overconfidence: 1.2
bias: 0.1
domains:
  chat: {survival: [0.7, 0.5, 0.3]}
  code: {conditional: [0.9, 0.8, 0.8]}
  math: {accept_len: 3.0, gamma: 3}
  prose: {accept_len_by_drafts: [1.6, 1.95, 2.15]}
provenance:
  kind: synthetic
  source: Invented figures.
  model: toy
  hardware: none
  caveats: [They describe no real drafter.]
  details: {purpose: compatibility}
