# Run with: dspark-sim run FILE. A list under workload, engine, cluster or a policy is swept.
version: 1
seed: 0
repeats: 3                        # intervals need at least 2

# A path, relative to this file, or a name from `dspark-sim list`. These two come from different
# models: replace them with your own before you size a fleet.
profile: qwen3.5-35b-b300         # what a step costs
trace: smollm2-pair               # which drafts survive

workload:
  # A closed loop, over the whole cluster. Gains are read between these loads, so keep them close.
  concurrency: [4, 6, 8, 12, 16, 24, 32, 48, 64, 96, 128]
  # rate: [2, 4, 8]               # Poisson requests/s. With concurrency too, that is a cap
  # arrivals: azure.csv           # or replay a file, with its own lengths
  # requests: 2000                # measured per repeat; the default grows with the load
  input_tokens: 1024              # a number, or such as {type: lognormal, mean: 1024, std: 500}
  output_tokens: 512
  # domains: {math: 1, code: 2}   # weights of the trace's domains

measure: steady                   # or whole-run, as benchmark clients measure

engine:
  prefill: chunked                # vLLM; or first (SGLang), or none (prompts arrive computed)
  max_num_seqs: 1024
  max_num_batched_tokens: 8192
  block_size: 16
  # kv_tokens: 400000             # per replica; the default is the profile's, else unlimited

cluster:
  replicas: 1
  router: least-loaded            # or round-robin, power-of-two, prefix-affine
  # prefill_replicas: 1           # compute prompts in a pool of their own

policies:
  - {name: plain, type: none}
  - {name: mtp-1, type: mtp, k: 1}        # k drafts, charged k autoregressive passes
  - {name: fixed-5, type: fixed, k: 5}    # k drafts, charged one block pass
  - {type: threshold, threshold: 0.4}     # stop at the first confidence below this
  - {name: dspark, type: dspark}          # the production scheduler; `mode: sync` is Algorithm 1

baseline: mtp-1
# sla: [200, 400]                 # tok/s/user at which gains are read
# slo: {user_tok_s: 200, ttft_ms: 2000, attainment: 0.95}
# plan: {price_per_gpu_hour: 5}   # `dspark-sim plan FILE` finds the fewest GPUs that meet the slo
