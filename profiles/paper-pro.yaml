version: 1
gpus: 1
verify:
  tokens: [1, 2, 3, 4, 6, 8, 11, 16, 23, 32, 45, 64, 91, 128, 181, 256, 362, 512, 724, 1024,
    1448, 2048, 2896, 4096]
  ms: [19.832, 22.458, 24.015, 25.136, 26.745, 27.918, 29.257, 30.909, 32.621, 34.317, 36.26,
    38.559, 41.274, 44.47, 48.52, 53.718, 60.531, 69.64, 81.98, 98.91, 122.305, 154.878, 200.381,
    264.24]
draft:
  block:
    requests: [1, 2, 4, 8, 16, 32, 64, 128, 256, 512]
    ms: [3.842, 4.371, 4.969, 5.686, 6.447, 7.399, 9.21, 12.438, 17.912, 34.981]
  autoregressive:
    requests: [1, 2, 4, 8, 16, 32, 64, 128, 256, 512]
    ms: [0.768, 0.86, 0.927, 1.026, 1.104, 1.08, 1.3, 1.644, 2.002, 3.326]
provenance:
  kind: fitted
  source: a + b log(tokens) + c tokens, fitted to the MTP-1 line of Figure 7 of arXiv 2607.05147
    to within 2.3%, for an accepted length of 1.79. The paper does not disclose its hardware.
  model: DeepSeek-V4-Pro
  caveats:
    - This is one GPU's share of a decode pool, with assumed inputs. It serves to check the
      paper's figures against each other, not to size a fleet.
    - The line covers steps of up to 534 tokens. It cannot tell cost per request from cost
      per token, so all is put down to tokens.
    - Drafting costs the share of a step that it has in v4-flash-b300, scaled to 5 drafts;
      MTP costs one of that drafter's five layers, on 2 tokens.
