version: 1
title: A league table of the policies, over three traces and two profiles
notes:
  - >-
    Every trace is replayed on every profile, so the pairs come from different models. The table
    compares policies, and predicts no deployment.
  - >-
    mtp-1, mtp-3, ema, specdec++ and priced-mtp pay for an autoregressive drafter, and the others
    for a block drafter. All accept what the same trace does.
  - >-
    smartspec, tetris, specdec++ and bandit follow summaries of their papers, with untuned
    parameters. They were not checked against their authors' code.
repeats: 4
profile: [v4-flash-b300-fitted, qwen3-8b-h100]
trace: [v4-flash-dspark, qwen3-4b-dspark, smollm2-pair]   # blocks of 5, the shortest among them
workload:
  concurrency: [8, 64, 256]
  input_tokens: 256
  output_tokens: 256
policies:
  - {type: none}
  - {type: mtp, k: [1, 3]}
  - {type: fixed, k: [1, 2, 3, 4, 5]}
  - {type: threshold, threshold: 0.5}
  - {type: by-batch-size, drafter: block, schedule: [[1, 64, 5], [65, 128, 3], [129, 256, 1]]}
  - {type: ema}
  - {type: dspark}
  - {type: sglang}
  - {type: vllm}
  - {type: priced}
  - {name: priced-mtp, type: priced, method: mtp}
  - {type: oracle}
  - {name: smartspec, type: python, policy: "dspark_sim.policies.baselines:SmartSpec"}
  - {name: tetris, type: python, policy: "dspark_sim.policies.baselines:Tetris"}
  - {name: specdec++, type: python, policy: "dspark_sim.policies.baselines:SpecDecPlusPlus"}
  - {name: bandit, type: python, policy: "dspark_sim.policies.baselines:Bandit"}
  - {name: long-run, type: python, policy: "dspark_sim.policies.research:LongRun"}
baseline: dspark
