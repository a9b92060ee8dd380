"""One plain case for each kind of fault that fuzzing has found."""

import json
import os
import warnings
from pathlib import Path

import pytest

from dspark_sim import InputError
from dspark_sim.experiment.inputs import open_experiment
from dspark_sim.files.parquet import read_parquet
from dspark_sim.files.yaml import parse_yaml
from dspark_sim.measure.prompts import read_prompts
from dspark_sim.profiles.drafters import BLOCK
from dspark_sim.profiles.importing import ImportOptions, import_profile
from dspark_sim.studies.baseline import read_baseline
from dspark_sim.studies.fit.fitting import terms_for
from dspark_sim.traces.files import read_trace
from dspark_sim.workloads.log_formats import ReadOptions
from dspark_sim.workloads.log_reader import read_log
from tests.fuzz import seeds
from tests.fuzz.damage import as_json, as_json_lines, as_parquet, as_yaml, by_column
from tests.fuzz.harness import ROUNDS, TINY
from tests.studies.test_fit import read as read_runs
from tests.studies.test_fit import vllm_result
from tests.test_limits import arrivals, written

HALF = "\ud83d"
DATES = "time,input_tokens,output_tokens\n1678-01-01 00:00:00,1,3\n2261-12-31 00:00:00,1,3\n"


def baseline(policy="a", speed=1.0, **at):
    point = {"policy": policy, "at": at, "metrics": {"user_tok_s": [speed]}}
    head = {"format": "dspark-sim baseline", "version": 1, "seed": 0, "repeats": 1, "inputs": {}}
    return as_json(head | {"points": [point]})


def recipe(figures, **settings):
    return as_yaml({"version": 1, "responses": 32, "domains": {"a": figures}} | settings)


def runs(**changes):
    return as_json([vllm_result(concurrency=n, **changes) for n in (1, 2, 3)])


def first_guess(path):
    terms = terms_for(read_runs(path), BLOCK)
    return terms.profile(terms.scales_ms * 0 + 0.3)


def cost_table(path):
    return import_profile(path, ImportOptions(), {}, {})


def prompts(path):
    return read_prompts("a", path)


def schedule(duration_s):
    return as_yaml(TINY | {"workload": {"schedule": [{"duration_s": duration_s, "rate": 1}]}})


def ema(**slot):
    slots = {"1": {"candidate_steps": [1]} | slot}
    return as_yaml(TINY | {"policies": [{"type": "ema", "slots": slots}]})


HALF_IN_METADATA = by_column(ROUNDS) | {"metadata": {"version": 1, "provenance": {"source": HALF}}}
SHORT_LISTS = {"input_lens": [1] * 400, "output_lens": [2] * 400, "kv_tokens": 100}
HUGE_ROUND = [seeds.PROFILER_ROUNDS[0] | {"batch_tokens": 2**31}, *seeds.PROFILER_ROUNDS]
CASES = [
    ("f.csv", DATES, arrivals, "line 3.*twelve years"),
    (
        "f.csv",
        "arrived_at,num_prefill_tokens,num_decode_tokens\n1e308,1,1\n0,1,1",
        arrivals,
        "twelve",
    ),
    ("f.csv", "", arrivals, "is empty"),
    ("f.parquet", as_parquet(HALF_IN_METADATA), read_trace, "half a character"),
    ("f.yaml", recipe({"survival": [1]}, auc=0.8), read_trace, "domain 'a', AUC is undefined"),
    ("f.yaml", recipe({"accept_len_by_drafts": [1e308]}), read_trace, "limit of 65"),
    ("f.yaml", schedule(5e-324), open_experiment, "duration_s: must be greater"),
    ("f.yaml", ema(ceiling_coeff=1e308), open_experiment, "ceiling_coeff"),
    ("f.yaml", '"\\ud83d": 1', open_experiment, "half a character"),
    ("f.yaml", "version:\xa01\nseed: 1", open_experiment, "no-break space on line 1"),
    ("f.json", baseline(policy=HALF), read_baseline, "half a character"),
    ("f.json", baseline(speed=1e308), read_baseline, "no run could give"),
    ("f.json", baseline(speed=5e-324), read_baseline, "no run could give"),
    ("f.json", runs(mean_tpot_ms=5e-324), read_runs, "no server gives"),
    ("f.json", runs(mean_tpot_ms=1e8), first_guess, "steps of over an hour"),
    ("f.json", runs(request_rate=1e-9), read_runs, "years of arrivals"),
    ("f.json", runs(total_input_tokens=10**400), read_runs, "is huge, over the limit"),
    ("f.json", runs(model_id=HALF), read_runs, "half a character"),
    ("f.json", runs(**SHORT_LISTS), read_runs, "cannot fit the KV cache"),
    ("f.json", runs(input_lens=[80] * 400, output_lens=[1] * 400), read_runs, "have no TPOT"),
    ("f.jsonl", as_json_lines(HUGE_ROUND), cost_table, "m_probes.*over the limit"),
    ("f.jsonl", '{"prompt": "a", "id": ' + "9" * 5000 + "}", prompts, "number is too long"),
]


@pytest.mark.parametrize(("name", "content", "read", "cause"), CASES, ids=[c[-1] for c in CASES])
def test_a_refusal_without_a_warning(name, content, read, cause):
    with warnings.catch_warnings(action="error"), pytest.raises(InputError, match=cause) as refusal:
        read(written(name, content))
    assert name in str(refusal.value)


@pytest.mark.parametrize("cells", [[1, 2], [[1], [2]]], ids=["numbers", "lists"])
def test_no_damaged_byte_of_a_parquet_footer_ends_the_process(cells):
    whole, refusals = as_parquet({"columns": {"a": cells}}), 0
    for at in range(len(whole)):
        try:
            read_parquet(written("f.parquet", whole[:at] + b"\0" + whole[at + 1 :]))
        except InputError:
            refusals += 1
    assert 0 < refusals < len(whole)


def test_a_huge_setting_in_a_baseline_is_kept():
    assert read_baseline(written("f.json", baseline(n=10**400))).points[0].at == {"n": 10**400}


def test_an_emoji_in_a_key_is_joined():
    assert parse_yaml(json.dumps({"😀": 1}), "f")[0] == {"😀": 1}


def test_half_a_character_in_a_label_stays_an_escape():
    rows = [row | {"domain": HALF} for row in ROUNDS]
    assert read_trace(written("t.jsonl", as_json_lines(rows))).domains == ("\\ud83d",) * 2


def test_half_a_character_in_a_dump(cli):
    path = written("f.json", as_json(seeds.SGLANG_DUMP | {"model_path": HALF}))
    result = cli("trace", "import", path, "--out", "t.parquet")
    assert result.status == 2 and "model_path: '\\ud83d' is half a character" in result.err


@pytest.mark.skipif(not hasattr(os, "O_PATH"), reason="only Linux allows such a name")
def test_a_file_name_that_is_not_utf8(cli):
    path = written(os.fsdecode(b"caf\xe9.json"), as_json(seeds.PLAIN_ROWS))
    assert cli("trace", "import", path, "--out", "t.parquet").status == 0
    assert r"caf\udce9.json" in read_trace(Path("t.parquet")).provenance.source


def test_one_long_hash_does_not_widen_the_others():
    ids = ["a"] * 200_000 + ["x" * 2_000_000]
    row = {"timestamp": 0, "input_length": len(ids), "output_length": 1, "hash_ids": ids}
    path = written("a.jsonl", as_json_lines([row]))
    log = read_log(path, ReadOptions(hash_block_tokens=1), hashes="required").log
    assert len(set(log.hashes.prefixes)) == len(ids)


def test_a_typed_backend_is_recognised():
    assert read_runs(written("f.json", runs(backend=" SGLang")))[0].engine.prefill == "first"
