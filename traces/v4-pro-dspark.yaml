version: 1
domains:
  code: {accept_len_by_drafts: [1.84, 2.51, 3.01, 3.36, 3.61]}
provenance:
  model: DeepSeek-V4-Pro
  source: >-
    Generated from DSpark's accepted length at 1 to 5 drafts in SemiAnalysisAI/InferenceX,
    golden_al_distribution/ at 843c6254: SPEED-Bench coding, thinking on, temperature 1.
  caveats:
    - The figures are for coding prompts, which may be easier than live traffic.
