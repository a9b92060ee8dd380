version: 1
gpus: 1
verify:
  tokens: [1, 2, 3, 4, 6, 8, 11, 16, 23, 32, 45, 64, 91, 128, 181, 256, 362, 512, 724, 1024,
    1448, 2048, 2896, 4096]
  ms: [9.957, 10.828, 11.345, 11.718, 12.256, 12.65, 13.101, 13.662, 14.249, 14.836, 15.517,
    16.334, 17.312, 18.479, 19.977, 21.919, 24.489, 27.95, 32.664, 39.16, 48.164, 60.729,
    78.313, 103.019]
draft:
  block:
    requests: [1, 2, 4, 8, 16, 32, 64, 128, 256, 512]
    ms: [1.852, 2.038, 2.251, 2.513, 2.787, 3.134, 3.827, 5.075, 7.189, 13.849]
  autoregressive:
    requests: [1, 2, 4, 8, 16, 32, 64, 128, 256, 512]
    ms: [0.37, 0.401, 0.42, 0.454, 0.477, 0.457, 0.54, 0.671, 0.803, 1.317]
provenance:
  kind: fitted
  source: a + b log(tokens) + c tokens, fitted to the MTP-1 line of Figure 7 of arXiv 2607.05147
    to within 2.3%, for an accepted length of 1.79. The paper does not disclose its hardware.
  model: DeepSeek-V4-Flash
  caveats:
    - This is one GPU's share of a decode pool, with assumed inputs. It serves to check the
      paper's figures against each other, not to size a fleet.
    - The line covers steps of up to 773 tokens. It cannot tell cost per request from cost
      per token, so all is put down to tokens.
    - Drafting costs the share of a step that it has in v4-flash-b300, scaled to 5 drafts;
      MTP costs one of that drafter's five layers, on 2 tokens.
