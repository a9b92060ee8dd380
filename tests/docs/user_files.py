"""Small generated stand-ins for the files that the manual expects its reader to have."""

import json
import re
from datetime import datetime, timedelta
from pathlib import Path

import numpy as np
import pytest

_GAMMA = 4
_SURVIVAL = [0.8, 0.6, 0.45, 0.3]


def provide_files(text):
    """Writes those that `text` names."""
    for name, write in _WRITERS.items():
        if re.search(rf"(?<![\w/.-]){re.escape(name)}", text) and not list(Path().glob(name)):
            write(Path(name))


def _rounds(count):
    """Calibrated confidences, and the drafts that each round accepts."""
    random = np.random.default_rng(0)
    confidence = random.beta(4, 1, (count, _GAMMA))
    return confidence, np.cumprod(random.random(confidence.shape) < confidence, axis=1)


def _arrivals(path):
    start = datetime(2023, 11, 16, 18)
    rows = (f"{start + timedelta(seconds=2 * n)},{40 + n % 9},{8 + n % 5}" for n in range(1300))
    path.write_text("\n".join(["TIMESTAMP,ContextTokens,GeneratedTokens", *rows]))


def _step_dump(path):
    records = [
        {
            "forward_ct": step,
            "reqs": [
                {
                    "rid": step // 40,
                    "verify_len": _GAMMA + 1,
                    "correct_drafts": int(survived.sum()),
                    "cap_trim": 0,
                    "confidence": confidence.tolist(),
                }
            ],
        }
        for step, (confidence, survived) in enumerate(zip(*_rounds(400), strict=True))
    ]
    dump = {"mode": "cap-accept", "gamma": _GAMMA, "records": records}
    path.write_text(json.dumps({"internal_states": [{"dspark_info_record": dump}]}))


def _shards(_):
    torch = pytest.importorskip("torch")
    confidence, survived = map(torch.tensor, _rounds(400))
    torch.save({"logits": confidence.logit().float(), "prefix_mask": survived.float()}, "s.0.pt")


def _responses(path):
    accepted = _rounds(400)[1].sum(axis=1).reshape(10, 40).tolist()
    lists = ({"per_step_accepted": own, "per_step_drafted": [_GAMMA] * 40} for own in accepted)
    path.write_text("\n".join(json.dumps({"metrics": {"speculative_decoding": s}}) for s in lists))


def _metrics(path):
    name = "vllm:spec_decode_num"
    totals = {"drafts": 1000, "draft_tokens": 1000 * _GAMMA, "accepted_tokens": 2150}
    lines = [f'{name}_{key}_total{{engine="0"}} {count}' for key, count in totals.items()]
    lines += [
        f'{name}_accepted_tokens_per_pos_total{{engine="0",position="{k}"}} {1000 * share:g}'
        for k, share in enumerate(_SURVIVAL)
    ]
    path.write_text("\n".join(lines))


def _benchmark_runs(path):
    path.parent.mkdir()
    for concurrency in (1, 4, 16):
        tpot_ms = 10 + 0.1 * concurrency
        run = {
            "max_concurrency": concurrency,
            "completed": 64,
            "total_input_tokens": 64 * 50,
            "total_output_tokens": 64 * 40,
            "output_throughput": 1000 * concurrency / tpot_ms,
            "mean_tpot_ms": tpot_ms,
        }
        (path.parent / f"{concurrency}.json").write_text(json.dumps(run))


def _sps_table(path):
    table = {"sample_batch_tokens": [8, 64, 512], "sample_steps_per_sec": [100, 80, 25]}
    path.write_text(json.dumps(table | {"max_batch_tokens": 512}))


_WRITERS = {
    "azure.csv": _arrivals,
    "AzureLLMInferenceTrace_conv.csv": _arrivals,
    "dump.json": _step_dump,
    "s.*.pt": _shards,
    "responses.jsonl": _responses,
    "metrics.txt": _metrics,
    "runs/*.json": _benchmark_runs,
    "sps.json": _sps_table,
}
