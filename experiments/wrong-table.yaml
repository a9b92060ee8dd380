version: 1
title: Planning with a wrong or coarse cost table
notes:
  - >-
    Every policy pays the same fitted costs, and plans with another table. The trace is synthetic
    and of another model. The result shows which errors matter. It predicts no deployment.
profile: v4-flash-b300-fitted
trace: qwen3-4b-dspark
workload:
  concurrency: [8, 12, 16, 24, 32, 48, 64, 96, 128, 192, 256]
  input_tokens: 256
  output_tokens: {type: uniform, min: 256, max: 768}
engine:
  prefill: none # a decode pool, because prompts that overflow the graphs would drown the effect
policies:
  - {name: true-costs, type: dspark}
  - {name: start-up, type: dspark, planner_profile: v4-flash-b300}
  - {name: coarse, type: dspark, planner_profile: wrong-table/coarse.yaml}
  - {name: no-cliff, type: dspark, planner_profile: wrong-table/no-cliff.yaml}
baseline: true-costs
