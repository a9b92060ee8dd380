"""Small inputs whose right answers can be worked out by hand."""

from pathlib import Path

import numpy as np
import yaml

import dspark_sim
from dspark_sim.policies.fixed import NoSpeculation
from dspark_sim.profiles.profile import Profile
from dspark_sim.sim.scenario import Scenario, build_cluster
from dspark_sim.traces.files import write_trace
from dspark_sim.traces.trace import Trace
from dspark_sim.workloads.log import BlockHashes, RequestLog
from dspark_sim.workloads.traffic import Workload

ROOT = Path(__file__).parent.parent

FLAT = {"version": 1, "gpus": 1, "verify": {"tokens": [1, 100_000], "ms": [10, 10]}}
PER_TOKEN = {"version": 1, "gpus": 1, "verify": {"tokens": [1, 100_000], "ms": [1, 100_000]}}
SLOPED = {
    "version": 1,
    "gpus": 1,
    "verify": {"tokens": [1, 16, 10_000], "ms": [5, 6, 1000]},
    "draft": {"block": {"requests": [1, 1000], "ms": [0.5, 10]}},
}


def trace_of(accepted, confidence, responses=1, domains=None, dense=True):
    return Trace(
        accepted=np.asarray(accepted, dtype=np.int8),
        confidence=np.asarray(confidence, dtype=np.float32),
        bounds=np.linspace(0, len(accepted), responses + 1).astype(np.int64),
        domains=tuple(domains or ["all"] * responses),
        gamma=np.shape(confidence)[1],
        dense=dense,
    )


def constant_trace(accepted=2, gamma=4, confidence=0.75):
    return trace_of(np.full(200, accepted), np.full((200, gamma), confidence), responses=2)


def drawn_trace(confidence, seed=0, **layout):
    """Each draft is accepted with exactly its confidence, so the trace is calibrated."""
    coins = np.random.default_rng(seed).random(np.shape(confidence))
    return trace_of(np.cumprod(coins < confidence, axis=1).sum(axis=1), confidence, **layout)


def random_trace(rows=400, gamma=4, responses=8, **layout):
    confidence = np.random.default_rng(1).beta(2, 1, (rows, gamma))
    return drawn_trace(confidence, responses=responses, **layout)


def scenario(profile=FLAT, trace=None, **changes):
    profile = Profile.model_validate(profile)
    defaults = {
        "planner_profile": profile,
        "policy": NoSpeculation(),
        "workload": Workload(1, None, 8, 8, requests=1),
        "prefill": "chunked",
        "max_num_seqs": 1024,
        "max_num_batched_tokens": 8192,
        "block_size": 16,
        "kv_tokens": None,
        "replicas": 1,
        "router": "least-loaded",
    }
    return Scenario(trace or constant_trace(), profile, **defaults | changes)


def log_of(arrivals, block_tokens=4):
    """Each is (time in ms, prompt, output tokens). A prompt is a length, or a letter per block."""
    due_ms, prompts, outputs = zip(*arrivals, strict=True)
    inputs, hashes = prompts, None
    if isinstance(prompts[0], str):
        blocks = np.array([len(prompt) for prompt in prompts], dtype=np.int64)
        prefixes = [prompt[: end + 1] for prompt in prompts for end in range(len(prompt))]
        numbers = np.unique(prefixes, return_inverse=True)[1].astype(np.int32)
        inputs = blocks * block_tokens
        hashes = BlockHashes(numbers, np.cumsum(blocks) - blocks, blocks, blocks < 0, block_tokens)
    time_ns = np.rint(np.multiply(due_ms, 1e6)).astype(np.int64)
    return RequestLog(time_ns, np.int32(inputs), np.int32(outputs), hashes)


def replay(arrivals, profile=FLAT, trace=None, timeout_s=None, **changes):
    """The records of a cluster that is sent exactly these requests."""
    log = log_of(arrivals)
    workload = Workload(None, None, 1, 1, len(log), arrivals=log, timeout_s=timeout_s)
    return build_cluster(scenario(profile, trace, workload=workload, **changes), 0, 0).run()


def times_ms(arrivals, profile=FLAT, trace=None, **changes):
    """When each request gets its first token, and its last."""
    requests = replay(arrivals, profile, trace, **changes).requests
    return [(first / 1e6, last / 1e6) for first, last in requests[["first_token_ns", "finish_ns"]]]


def experiment(profile=FLAT, trace=None, **settings):
    """Writes the profile and the trace to the current folder, and returns settings naming them."""
    Path("profile.yaml").write_text(yaml.safe_dump(profile))
    write_trace(trace or constant_trace(), Path("trace.parquet"))
    return {
        "version": 1,
        "repeats": 1,
        "profile": "profile.yaml",
        "trace": "trace.parquet",
        "workload": {"concurrency": 4, "requests": 20, "input_tokens": 16, "output_tokens": 31},
        "policies": [{"type": "none"}],
    } | settings


def simulate(profile=FLAT, trace=None, **settings):
    return dspark_sim.run(experiment(profile, trace, **settings), workers=1)


def only_row(profile=FLAT, trace=None, **settings):
    summary = simulate(profile, trace, **settings).summary
    assert len(summary) == 1
    return summary.iloc[0]
