"""`trace import`, and SGLang's STS file. The dumps are written here, from the engines' layouts."""

import json
import sys
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
import yaml
from pytest import approx
from scipy.special import expit, logit

from dspark_sim.traces.files import read_trace, write_trace
from tests.builders import experiment, random_trace


def request(rid="a", correct=1, verify_len=3, **fields):
    defaults = {"prefix_len": 120, "cap_trim": 0, "confidence": [0.9, 0.5], "bonus_token": 13}
    return defaults | {"rid": rid, "correct_drafts": correct, "verify_len": verify_len} | fields


def dump(*steps, mode="cap-accept", first=0, **fields):
    records = [{"forward_ct": n, "mode": mode, "reqs": reqs} for n, reqs in enumerate(steps, first)]
    return {"mode": mode, "gamma": 2, "simulate_acc_len": None, "records": records} | fields


def server(*dumps, **arguments):
    states = [{"dspark_info_record": record} for record in dumps]
    return json.dumps({"model_path": "m", "internal_states": states, **arguments})


def response(accepted, drafted, verified=None, name="r"):
    lists = {"accepted": accepted, "drafted": drafted, "verified": verified}
    steps = {f"per_step_{key}": value for key, value in lists.items() if value}
    return json.dumps({"id": name, "model": "m", "metrics": {"speculative_decoding": steps}})


def run_import(cli, *texts, options=()):
    for index, text in enumerate(texts):
        Path(f"f{index}").write_text(text)
    names = [f"f{index}" for index in range(len(texts))]
    return cli("trace", "import", *names, "--out", "t.parquet", *options)


def imported(cli, *texts, options=()):
    result = run_import(cli, *texts, options=options)
    assert result.status == 0, result.err
    return read_trace(Path("t.parquet")), result.err


def test_cap_accept_is_uncensored_and_grouped_by_request(cli):
    first = [request("a", 1, 2, cap_trim=1), request("b", 0, 1, confidence=[0.1, 0.2])]
    trace, _ = imported(cli, server(dump(first, [request("a", 1, 2)]), dump([request("c", 2)])))
    assert trace.accepted.tolist() == [2, 1, 0, 2] and trace.bounds.tolist() == [0, 2, 3, 4]
    assert trace.confidence[2] == approx([0.1, 0.2])
    assert (trace.censored, trace.dense, trace.provenance.model) == (None, False, "m")


def test_compact_rounds_that_reach_their_cut_are_censored(cli):
    cases = [(1, 2), (0, 2), (0, 1), (2, 3), (1, 3)]
    trace, warnings = imported(
        cli, json.dumps(dump(*([request("a", *case)] for case in cases), mode="compact"))
    )
    assert trace.censored.tolist() == [True, False, True, False, False]
    assert "2 of 5 rounds are censored" in warnings and "informative" in warnings


def test_overlapping_snapshots_count_once_and_in_order(cli):
    steps = [[request(correct=n)] for n in (0, 1, 2)]
    trace, warnings = imported(cli, server(dump(*steps[1:], first=1)), server(dump(*steps[:2])))
    assert trace.accepted.tolist() == [0, 1, 2] and "1 rounds were in several" in warnings


def test_a_dump_without_confidences_serves_only_policies_that_need_none(cli):
    rounds = [[{"rid": "a", "correct_drafts": n}] for n in (0, 2)]
    trace, warnings = imported(cli, server(dump(*rounds, mode="static")))
    assert trace.confidence is None and trace.censored is None and "no confidences" in warnings
    for policy, status in (("fixed", 0), ("dspark", 2)):
        settings = experiment(policies=[{"type": policy}]) | {"trace": "t.parquet"}
        Path("e.yaml").write_text(yaml.safe_dump(settings))
        result = cli("run", "e.yaml", "--no-report", "--workers", 1)
        assert result.status == status
    assert "reads confidences" in result.err


def test_vllm_steps_that_were_drafted_or_verified_short_are_censored(cli):
    one = response([3, 1, 1, 0], [3, 3, 3, 0], [3, 1, 2, 0])
    batch = json.dumps({"response": {"body": json.loads(response([2, 0], [2, 3], name="s"))}})
    trace, warnings = imported(cli, f'{one}\n{{"choices": []}}\n{one}', f"[{batch}]")
    assert (trace.gamma, trace.accepted.tolist()) == (3, [3, 1, 1, 0, 2, 0])
    assert trace.censored.tolist() == [False, True, False, True, True, False]
    assert "1 responses have no step lists" in warnings and "1 responses repeat" in warnings


@pytest.mark.parametrize(
    "text",
    [
        "request,round,accepted,verified,conf_1,conf_2\na,1,1,1,0.25,0.5\na,0,0,2,0.9,0.5",
        "Accepted;Verify len;conf_1;conf_2\n0;3;0,9;0,5\n1;2;0,25;0,5",
        '{"rid": 7, "accepted": 0, "censored": false, "confidence": [0.9, 0.5]}\n'
        '{"rid": 7, "accepted": 1, "censored": true, "confidence": [0.25, 0.5]}\n',
        '[{"accepted": 0, "conf_1": 0.9, "conf_2": 0.5},'
        ' {"accepted_at_least": 1, "conf_1": 0.25, "conf_2": 0.5}]',
    ],
)
def test_plain_rows(cli, text):
    trace, _ = imported(cli, text)
    assert trace.accepted.tolist() == [0, 1] and trace.censored.tolist() == [False, True]
    assert trace.confidence[:, 0] == approx([0.9, 0.25]) and trace.provenance.kind == "unknown"


def test_rows_without_requests_are_cut_into_runs(cli):
    trace, warnings = imported(cli, '{"accepted": 1}\n' * 70)
    assert trace.bounds.tolist() == [0, 32, 64, 70] and "without request ids" in warnings


def test_imported_domains_merge(cli):
    for name, correct in (("math", 2), ("chat", 0)):
        imported(cli, server(dump([request(correct=correct)])), options=["--domain", name])
        Path("t.parquet").rename(f"{name}.parquet")
    assert cli("trace", "import", "math.parquet", "chat.parquet", "--out", "t.parquet").status == 0
    trace = read_trace(Path("t.parquet"))
    assert (trace.domains, trace.accepted.tolist()) == (("math", "chat"), [2, 0])
    assert trace.provenance.kind == "measured"


GOOD = server(dump([request()]))


@pytest.mark.parametrize(
    ("texts", "message"),
    [
        ([GOOD[:-9]], "f0, line 1: is not JSON"),
        ([server(None)], "f0, rank 0: has no `dspark_info_record`. Start the server with"),
        ([server(dump(None))], "SGLANG_DSPARK_DEBUG_DUMP=core,reqs"),
        ([server(dump([request()], simulate_acc_len=1.0))], "faked its acceptance"),
        ([server(dump([request(correct=2, verify_len=2)]))], "records[0], request 'a': 2 drafts"),
        ([server(dump([request(cap_trim=2)]))], "`cap_trim` is 3"),
        ([server(dump([request(verify_len=None)], mode="compact"))], "no `verify_len`"),
        ([server(dump([request(confidence=[0.5])]))], "has 1 confidences"),
        ([server(dump([request(confidence=[0.5, 2])]))], "reqs[0].confidence[1]"),
        ([GOOD, server(dump(gamma=3))], "f1, rank 0: `gamma` is 3, but is 2"),
        ([GOOD, GOOD.replace('"m"', '"n"')], "f1: the model is n"),
        ([GOOD, GOOD], "f1: has the same content as f0"),
        ([GOOD, response([1], [2])], "f1: the format is vLLM's responses"),
        ([response([1, 1], [2])], "differ in length"),
        ([response([3], [2])], "step 1 has 3 accepted"),
        (['{"choices": []}'], "--per-request-spec-decode-metrics detailed"),
        (['{"accepted": 1}\n{"accepted": -1}'], "f0, row 2: `accepted` is '-1'"),
        (['{"accepted": 1}\n[1]'], "f0, line 2: is [1], not a JSON object"),
        (['{"accepted": 1}', '{"accepted": 1, "conf_1": 1}'], "the number of confidences"),
        (["request,position,accepted,verified\na,0,1,2\na,1,0,0\na,2,0,2"], "line 3: is censored"),
        (['{"model_id": "m"}'], "`trace synth`"),
        (["vllm:spec_decode_num_drafts_total 4"], "`trace synth`"),
        ([""], "no header"),
    ],
)
def test_bad_dumps(cli, texts, message):
    result = run_import(cli, *texts)
    assert result.status == 2 and message in result.err
    assert not Path("t.parquet").exists()


def test_shards_without_torch(cli, monkeypatch):
    monkeypatch.setitem(sys.modules, "torch", None)
    Path("s.0.pt").write_bytes(b"PK")
    result = cli("trace", "import", "s.0.pt", "--out", "t.parquet")
    assert result.status == 2 and "needs torch. Install" in result.err


def test_sts_files_are_relative_to_raw_confidences(cli):
    """The head is overconfident by 4, and the trace has had half of that taken out."""
    honest = random_trace(rows=40_000, gamma=2)
    half = expit(2 * logit(honest.confidence))
    write_trace(replace(honest, confidence=half, temperatures=(2.0, 2.0)), Path("t.parquet"))
    assert cli("trace", "calibrate", "t.parquet", "--sts-out", "sts.json").status == 0
    sts = json.loads(Path("sts.json").read_text())
    assert sts.keys() == {"temperatures", "dataset", "num_samples", "ece_before", "ece_after"}
    assert sts["temperatures"] == approx([4, 4], rel=0.1)
    assert min(sts["ece_before"]) > 0.1 and max(sts["ece_after"]) < 0.02

    Path("given.json").write_text('{"temperatures": [4, 4.0]}')
    cli("trace", "calibrate", "t.parquet", "--sts-in", "given.json", "--out", "c.parquet")
    applied = read_trace(Path("c.parquet"))
    assert applied.temperatures == (4, 4)
    assert np.abs(applied.confidence - honest.confidence).max() < 1e-3


def test_a_server_that_scaled_its_confidences_must_name_the_temperatures(cli):
    text = server(dump([request()]), speculative_dspark_confidence_sts_path="old.json")
    imported(cli, text)
    refused = cli("trace", "calibrate", "t.parquet", "--sts-out", "new.json")
    assert refused.status == 2 and "old.json" in refused.err and "--sts" in refused.err
    Path("t.parquet").unlink()
    Path("old.json").write_text('{"temperatures": [2, 3]}')
    trace, _ = imported(cli, text, options=["--sts", "old.json"])
    assert trace.temperatures == (2, 3) and trace.confidence[0] == approx([0.9, 0.5])
    assert cli("trace", "calibrate", "t.parquet", "--sts-out", "new.json").status == 0
    assert cli("trace", "calibrate", "t.parquet", "--sts-out", "new.json").status == 2


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ('{"temperatures": [1]}', "has 1 temperatures, but the trace has blocks of 4"),
        ('{"temperatures": [1, 1, 0, 1]}', "temperatures[2]"),
        ('{"temperatures": [1, 1, NaN, 1]}', "temperatures[2]"),
        ("{}", "'temperatures' is required"),
    ],
)
def test_bad_sts_files(cli, text, message):
    write_trace(random_trace(), Path("t.parquet"))
    Path("sts.json").write_text(text)
    result = cli("trace", "calibrate", "t.parquet", "--sts-in", "sts.json")
    assert result.status == 2 and "sts.json" in result.err and message in result.err
