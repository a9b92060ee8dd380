"""Valid documents, which between them set nearly every key of every format."""

from tests.fuzz.harness import ROUNDS, TINY

SLO = {"user_tok_s": 50.0, "ttft_ms": 500.0, "attainment": 0.9}
CLOSED_LOOP = TINY | {
    "title": "closed",
    "notes": ["a note"],
    "seed": 1,
    "repeats": 2,
    "measure": "steady",
    "workload": {
        "concurrency": [1, 3],
        "requests": 6,
        "input_tokens": {"type": "uniform", "min": 4, "max": 20},
        "output_tokens": {"type": "choice", "values": [6, 9], "weights": [1.0, 2.0]},
        "domains": {"all": 1.0},
    },
    "engine": {"max_num_seqs": 8, "max_num_batched_tokens": 64, "block_size": 4, "kv_tokens": 80},
    "policies": [{"name": "base", "type": "mtp", "k": 1}, {"type": "dspark", "lag": 2}],
    "baseline": "base",
    "sla": [200.0],
    "slo": SLO,
}
OPEN_LOOP = TINY | {
    "workload": {
        "rate": 50.0,
        "concurrency": 4,
        "burstiness": 0.5,
        "requests": 8,
        "timeout_s": 5.0,
        "classes": [
            {"name": "a", "weight": 2.0, "input_tokens": 12, "output_tokens": 5, "slo": SLO},
            {
                "name": "b",
                "input_tokens": {"type": "lognormal", "mean": 9.0, "std": 3.0, "max": 30},
                "output_tokens": {"type": "exponential", "mean": 6.0, "min": 3, "max": 20},
            },
        ],
    },
    "engine": {"prefill": "first", "max_queue": 4, "prefix_hit_rate": 0.25},
    "cluster": {
        "replicas": 2,
        "router": "round-robin",
        "dp_ranks": 2,
        "prefill_replicas": 1,
        "prefill_dp_ranks": 1,
        "prefill_profile": "p.yaml",
        "kv_transfer_ms": 1.0,
        "kv_transfer_ms_per_token": 0.01,
    },
    "policies": [{"type": "threshold", "threshold": 0.4, "trace": "t.csv"}],
}
SCHEDULE = TINY | {
    "workload": {
        "schedule": [{"duration_s": 0.2, "rate": 20.0}, {"duration_s": 0.1, "rate": 40.0}],
        "load_multiplier": 1.5,
        "input_tokens": 10,
        "output_tokens": 6,
    },
    "policies": [
        {"type": "sglang", "table": "sps", "align": True, "graph_requests": 8},
        {"type": "by-batch-size", "schedule": [[1, 2, 2], [3, 8, 1]], "drafter": "block"},
        {
            "type": "ema",
            "slots": {
                "1": {"candidate_steps": [1, 2], "ema_alpha": 0.5, "ceiling_coeff": 1.5},
                "warmup_batches": 1,
                "update_interval": 1,
                "up_hysteresis": 0.1,
            },
        },
    ],
}
REPLAY = TINY | {
    "workload": {
        "arrivals": {
            "file": "a.jsonl",
            "columns": {"time": "timestamp"},
            "time_unit": "ms",
            "hash_block_tokens": 4,
            "where": {"tier": 1},
            "start_s": 0.001,
            "duration_s": 60.0,
            "jitter_s": 0.01,
        },
        "load_multiplier": 2.0,
    },
    "engine": {"prefix_cache": True, "block_size": 4},
    "cluster": {"replicas": 2, "router": "prefix-affine"},
}
STUDY = TINY | {
    "slo": SLO,
    "policies": [{"name": "plain", "type": "none"}, {"name": "own", "type": "dspark"}],
    "plan": {"find": "replicas", "max_replicas": 2, "price_per_gpu_hour": 2.0, "sensitivity": 0.0},
    "claims": [
        {"policy": "own", "at_least": "plain", "margin": 0.01, "loads": [3.0]},
        {"policy": "own", "at_least": 0.5, "metric": "slo_attainment"},
    ],
}

PROVENANCE = {"kind": "measured", "source": "s", "caveats": ["c"], "details": {"step": 0.5}}
PROFILE = {
    "version": 1,
    "gpus": 2,
    "verify": {"tokens": [1, 8, 64, 1024], "ms": [2.5, 3.0, 6.7, 18.7]},
    "graph_limit": 8,
    "draft": {
        "block": {"requests": [1, 256], "ms": [0.6, 5.7], "ms_per_token": 0.001},
        "autoregressive": {"requests": [1], "ms": [0.3], "pipeline_steps": 2},
        "eagle": {"requests": [1], "ms": [0.2], "kv_read_ms_per_token": 0.001, "kv_share": 0.9},
    },
    "by_requests": {"requests": [1, 4], "ms": [0.0, 0.2]},
    "host_ms_per_step": 0.1,
    "host_ms_per_request": 0.01,
    "kv_read_ms_per_token": 0.0001,
    "prefill_attention_ms_per_pair": 0.00001,
    "pipeline_steps": 1,
    "frontend_ms": 2.0,
    "kv_tokens": 4000,
    "window": {"tokens": 8, "kv_read_ms_per_token": 0.001, "prefill_attention_ms_per_pair": 0.001},
    "kv_bytes": {"context_tokens": 64, "per_token": 8, "per_window_token": 4, "per_request": 16},
    "max_context": 500,
    "dp_ranks": 2,
    "error_band": {"low": -0.1, "high": 0.2},
    "provenance": PROVENANCE,
}
MODEL_CONFIG = {
    "quantization_config": {"quant_method": "awq", "bits": 4, "ignore": ["self_attn"]},
    "text_config": {
        "hidden_size": 64,
        "num_hidden_layers": 2,
        "num_attention_heads": 8,
        "num_key_value_heads": 2,
        "layer_types": ["sliding_attention", "full_attention"],
        "sliding_window": 16,
        "intermediate_size": 100,
        "first_k_dense_replace": 1,
        "n_routed_experts": 4,
        "num_experts_per_tok": 2,
        "num_nextn_predict_layers": 1,
        "vocab_size": 1000,
        "max_position_embeddings": 512,
        "rope_scaling": {"type": "yarn", "factor": 2.0},
    },
}
DATA_SHEET = {
    "name": "mine",
    "generation": "hopper",
    "memory_gib": 80.0,
    "bandwidth_gb_s": 3000.0,
    "bf16_tflops": 900.0,
    "fp8_tflops": 1800.0,
    "link_gb_s": 400.0,
    "gpus_per_node": 1,
}
IN_PLACE = TINY | {
    "profile": {"model": "gpt-oss-20b", "gpu": ["h100"], "tp": 2, "dp": 2, "memory_fraction": 0.9},
    "trace": {"survival": [0.8]},
}
BARE_PROFILE = {"version": 1, "verify": {"tokens": [1], "ms": [2.5]}}

DENSE = [
    {"request": 7, "position": at, "domain": "chat", "accepted": at % 2, "conf_1": 0.5}
    for at in range(4)
]
MARKED = [row | {"verified": 2, "censored": False} for row in ROUNDS[:3]] + [
    ROUNDS[5] | {"verified": 1, "censored": True}
]
TRACE_METADATA = {"version": 1, "gamma": 2, "temperatures": [1.5, 0.9], "provenance": PROVENANCE}
RECIPE = {
    "version": 1,
    "responses": 32,
    "seed": 3,
    "auc": 0.8,
    "overconfidence": 1.5,
    "bias": 0.2,
    "domains": {"a": {"survival": [0.8, 0.5]}, "b": {"accept_len": 2.0, "gamma": 2}},
}
BARE_RECIPE = {
    "version": 1,
    "responses": 32,
    "domains": {"a": {"accept_len_by_drafts": [1.7, 2.1]}},
}


def _rows(columns, *rows):
    return [dict(zip(columns.split(","), row, strict=True)) for row in rows]


AZURE = _rows(
    "TIMESTAMP,ContextTokens,GeneratedTokens",
    ("2023-11-16 18:15:46.6805900", 30, 4),
    ("2023-11-16 18:15:50.9951690", 12, 9),
)
SPREADSHEET = _rows(
    "time,input_tokens,output_tokens",
    ("16/11/2023 6:15:46 PM +01:00", 30, 4),
    ("17/11/2023 6:15 AM", 12, 9),
)
VIDUR = _rows("arrived_at,num_prefill_tokens,num_decode_tokens", (0.0, 30, 4), (1.25, 12, 9))
BURST_GPT = _rows(
    "Timestamp,Model,Request tokens,Response tokens", (5, "GPT-4", 30, 4), (45, "ChatGPT", 12, 9)
)
MOONCAKE = _rows(
    "timestamp,input_length,output_length,hash_ids,tier",
    (0, 8, 4, [0, 1], 1),
    (40, 10, 9, [0, 2, 3], 1),
    (90, 8, 3, [0, 2], 1),
)
BAILIAN = _rows(
    "chat_id,timestamp,input_length,output_length,hash_ids",
    (1, 0.5, 32, 4, [0, 1]),
    (2, 0.75, 20, 9, [0, 2]),
)
_CALL = {"t": 0.0, "in": 9, "out": 3, "hash_ids": [1, 2], "api_time": 1.5, "think_time": 2.0}
WEKA = {"block_size": 4, "requests": [_CALL, {"t": 2.0, "type": "subagent", "requests": [_CALL]}]}
TRACELAB = _rows(
    "session_id,round_index,input_tokens_total,prefix_tokens,output_tokens,timing_events",
    ("a", 0, 9, 0, 3, [{"event_type": "text", "timestamp": "2026-06-01T05:40:31Z"}]),
    ("a", 1, 20, 8, 2, [{"event_type": "tool_result", "timestamp": "2026-06-01T05:40:39Z"}]),
)
TURNS = _rows(
    "session,arrived_at,num_prefill_tokens,num_decode_tokens,latency_s",
    ("a", 0.0, 9, 3, 0.5),
    ("a", 2.0, 20, 2, 0.5),
)
LANGFUSE = {
    "data": _rows(
        "type,startTime,usageDetails",
        ("GENERATION", "2026-03-02T09:00:00Z", {"input": 30, "output": 4, "total": 34}),
        ("SPAN", "2026-03-02T09:00:01Z", {}),
        ("GENERATION", "2026-03-02T09:00:02Z", {"input": 12, "output": 9, "total": 25}),
    )
}
OPENAI_USAGE = _rows(
    "start_time,end_time,num_model_requests,input_tokens,output_tokens",
    (1790000040, 1790000100, 3, 40, 12),
    (1790000100, 1790000160, 2, 25, 9),
)

_STEP = _rows(
    "rid,prefix_len,verify_len,correct_drafts,cap_trim,confidence",
    ("a", 120, 3, 1, 0, [0.9, 0.5]),
    ("b", 30, 2, 1, 1, [0.8, 0.7]),
)
SGLANG_DUMP = {
    "model_path": "m",
    "speculative_dspark_confidence_sts_path": "sts.json",
    "internal_states": [
        {
            "dspark_info_record": {
                "mode": "compact",
                "gamma": 2,
                "simulate_acc_len": 0.0,
                "records": [
                    {"forward_ct": 1, "reqs": _STEP},
                    {"forward_ct": 2, "mode": "cap-accept", "reqs": _STEP[1:]},
                ],
            }
        }
    ],
}
_STEP_LISTS = {"per_step_accepted": [2, 0], "per_step_drafted": [2, 2], "per_step_verified": [2, 1]}
VLLM_RESPONSES = [
    {"id": "r", "model": "m", "metrics": {"speculative_decoding": _STEP_LISTS}},
    {"response": {"body": {"per_step_accepted": [1], "per_step_drafted": [1]}}},
]
PLAIN_ROWS = _rows("accepted,domain,confidence", (0, "a", [0.9, 0.5]), (2, "a", [0.25, 0.5]))
STS = {"temperatures": [1.5, 0.9], "dataset": "d"}

_COUNTER = "vllm:spec_decode_num_"
PROMETHEUS = [
    [_COUNTER, 'drafts_total{model_name="', "m", '"} ', 4000.0],
    [_COUNTER, 'draft_tokens_total{model_name="m"} ', 8000.0],
    [_COUNTER, 'accepted_tokens_per_pos_total{model_name="m",position="', 0, '"} ', 3000.0],
    [_COUNTER, 'accepted_tokens_per_pos_total{model_name="m",position="', 1, '"} ', 1000.0],
]
VLLM_LOG = [
    [
        *("SpecDecoding metrics: Accepted: ", 130, " tokens, Drafted: ", 200, " tokens, "),
        *("Verified: ", 180, " tokens, Per-position acceptance rate: ", 0.8, ", ", 0.5, ", Avg"),
    ]
    for _ in range(2)
]
SGLANG_LOG = [["Decode batch, #running-req: ", 4, ", accept len: ", 3.0, ", accept rate: ", 0.67]]
SGLANG_METRICS = [["sglang:spec_accept_length ", 3.1], ["sglang:spec_num_draft_tokens ", 8.0]]
LLAMA_LOG = [
    [
        *("draft acceptance = 0.6 (", 130, " accepted / ", 200, " generated), mean len = ", 2.3),
        *(", acceptance rate per position = (", 0.8, ", ", 0.5, ")"),
    ]
]
LLAMA_TOTALS = [
    [
        *("statistics mtp: #gen drafts = ", 100, ", #acc drafts = ", 80),
        *(", #gen tokens = ", 300, ", #acc tokens = ", 140),
    ]
]
PRINTED_RESULT = [
    *(["Serving Benchmark Result"], ["Successful requests: ", 2]),
    *(["Maximum request concurrency: ", 2], ["Mean TPOT (ms): ", 10.5]),
    *(["Total input tokens: ", 40], ["Total generated tokens: ", 12]),
    *(["Drafts: ", 5], ["Draft tokens: ", 10], ["Per-position acceptance (%):"]),
    *(["Position 0: ", 80.0], ["Position 1: ", 50.0]),
]
GUIDELLM = {
    "benchmarks": [
        {
            "config": {"strategy": {"type_": "constant", "rate": 2.0, "max_concurrency": 8}},
            "metrics": {
                "request_totals": {"successful": 2, "errored": 0, "incomplete": 0},
                "prompt_token_count": {"successful": {"mean": 20}},
                "output_token_count": {"successful": {"mean": 6}},
                "inter_token_latency_ms": {"successful": {"mean": 8.0}},
            },
        }
    ]
}
INFERENCEX = {"conc": 2, "isl": 20, "osl": 6, "tp": 2, "output_tput_per_gpu": 50, "mean_tpot": 0.01}

RATES = "spec_decode_per_position_acceptance_rates"
VLLM_RESULT = {
    "model_id": "m",
    "num_prompts": 2,
    "request_rate": 8.0,
    "burstiness": 1.0,
    "max_concurrency": 2,
    "completed": 2,
    "failed": 0,
    "duration": 0.5,
    "total_input_tokens": 40,
    "total_output_tokens": 12,
    "input_lens": [10, 30],
    "output_lens": [4, 8],
    "mean_tpot_ms": 10.5,
    "mean_ttft_ms": 30.0,
    "spec_decode_num_drafts": 4000,
    "spec_decode_draft_tokens": 8000,
    "spec_decode_verified_tokens": 8000,
    RATES: [0.8, 0.5],
    "kv_tokens": "4000",
}
SGLANG_RESULT = {
    "backend": "sglang",
    "max_concurrency": 2,
    "completed": 2,
    "total_input_tokens": 40,
    "total_output_tokens": 12,
    "output_throughput": 116.0,
    "median_tpot_ms": 17.0,
    "accept_length": 2.3,
    "server_info": {
        "model_path": "m",
        "speculative_num_draft_tokens": 3,
        "max_total_num_tokens": 4000,
        "max_running_requests": 8,
        "chunked_prefill_size": 64,
    },
}
RUN_TABLE = _rows(
    f"max_concurrency,completed,total_input_tokens,total_output_tokens,duration,mean_tpot_ms,{RATES}",
    (2, 2, 40, 12, 0.5, 10.5, "0.8 0.5"),
)

SPS_TABLE = {"sample_batch_tokens": [1, 16, 64], "sample_steps_per_sec": [200.0, 150.0, 90.0]}
ADDITIVE_TABLE = {
    "bias_seconds": 0.004,
    "bs_probes": [1, 32],
    "alpha_seconds": [0.0, 0.002],
    "m_probes": [0, 256],
    "theta_seconds": [-0.001, 0.006],
}
PROFILER_ROUNDS = _rows(
    "batch_size_per_rank,batch_tokens,steps_per_sec", (1, 1, 200.0), (1, 8, 190.0), (4, 32, 120.0)
)
COST_ROWS = _rows("tokens,ms", (1, 2.5), (64, 6.7), (64, 6.9))
PROMPTS = [{"prompt": "Why?"}, {"turns": ["How?", "And then?"], "id": 2}]
