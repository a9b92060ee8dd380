version: 1
domains:
  code: {accept_len_by_drafts: [1.79, 2.27, 2.49]}
provenance:
  model: DeepSeek-V4-Pro
  source: >-
    Generated from MTP's accepted length at 1 to 3 drafts in SemiAnalysisAI/InferenceX,
    golden_al_distribution/ at 843c6254: SPEED-Bench coding, thinking on, temperature 1.
  caveats:
    - The figures are for coding prompts, which may be easier than live traffic.
    - MTP has no confidence head. Its confidences here are as good as DSpark's.
