"""Swept slots, domains by period, totals by class, and numbers that may be slips."""

from pathlib import Path

import pytest
import yaml
from pytest import approx

import dspark_sim
from dspark_sim.errors import InputError
from dspark_sim.profiles.profile import Profile
from tests.builders import FLAT, SLOPED, experiment, random_trace, simulate, trace_of

BUNDLED = {"version": 1, "profile": "qwen3-8b-h100", "trace": "qwen3-4b-eagle3", "repeats": 1}
SMALL = {"concurrency": 4, "requests": 20, "input_tokens": 64, "output_tokens": 64}


def ema(*slots):
    policies = [{"type": "ema", "slots": own} for own in slots]
    return dspark_sim.run(BUNDLED | {"workload": SMALL, "policies": policies}).summary


def test_each_swept_alpha_gives_what_it_gives_alone():
    swept = ema({"1": {"candidate_steps": [1, 2, 3, 4], "ema_alpha": [0.1, 0.4]}})
    alone = [ema({"1": {"candidate_steps": [1, 2, 3, 4], "ema_alpha": a}}) for a in (0.1, 0.4)]
    assert swept.policy.tolist() == ["ema-alpha0.1", "ema-alpha0.4"]
    assert swept["slots.ema_alpha"].tolist() == [0.1, 0.4]
    assert swept.verify_len.tolist() == [own.verify_len[0] for own in alone]
    assert swept.verify_len.nunique() == 2


def test_slots_with_one_list_move_together_and_others_combine():
    assert ema({"update_interval": [1, 9]})["slots.update_interval"].tolist() == [1, 9]
    slots = {"candidate_steps": [1, 3], "1": {"ema_alpha": [0.1, 1]}, "4": {"ema_alpha": [0.2, 1]}}
    table = ema(slots)[["slots.1.ema_alpha", "slots.4.ema_alpha"]]
    assert table.to_numpy().tolist() == [[0.1, 0.2], [0.1, 1], [1, 0.2], [1, 1]]
    with pytest.raises(InputError, match=r"slots\.1\.ema_alpha\[1\]: must be less"):
        ema({"1": {"candidate_steps": [1], "ema_alpha": [0.1, 2]}})


def test_a_key_of_another_type_is_refused_before_its_value():
    with pytest.raises(InputError, match="schedule: has no effect on a policy of type mtp"):
        simulate(policies=[{"type": "mtp", "schedule": [[2, 2, 9]]}])


def tpot_by_period(**workload):
    """At 10 ms a step, `easy` gives 3 tokens a step and `hard` one."""
    trace = trace_of([2] * 50 + [0] * 50, [[0.5, 0.5]] * 100, 2, ["easy", "hard"])
    schedule = [{"duration_s": 20, "rate": 5, "domains": {name: 1}} for name in ("easy", "hard")]
    schedule.append({"duration_s": 20, "rate": 5})
    workload |= {"schedule": schedule, "output_tokens": 31, "domains": {"easy": 1}}
    settings = experiment(trace=trace, workload=workload, policies=[{"type": "fixed"}])
    sent = dspark_sim.run(settings, records=True).requests
    assert len(sent) == 300
    return sent.groupby(["class", sent.sent_s // 20]).tpot_ms.agg(lambda own: set(own.round(2)))


def test_domains_change_with_the_period_unless_a_class_has_its_own():
    assert tpot_by_period().tolist() == [{3.33}, {10}, {3.33}]
    mixed = tpot_by_period(classes=[{"name": "a"}, {"name": "b", "domains": {"hard": 1}}])
    assert mixed.tolist() == [{3.33}, {10}, {3.33}, {10}, {10}, {10}]
    with pytest.raises(InputError, match=r"schedule\[0\]\.domains: has no effect"):
        tpot_by_period(classes=[{"name": "b", "domains": {"hard": 1}}])
    with pytest.raises(InputError, match=r"schedule\[0\]\.domains\.x: .* no such domain"):
        simulate(workload={"schedule": [{"duration_s": 1, "rate": 1, "domains": {"x": 1}}]})


@pytest.mark.parametrize("measure", ["whole-run", "steady"])
@pytest.mark.parametrize("outputs", [[256], [4, 256, 500]])
def test_classes_add_up_to_the_summary_when_requests_time_out(measure, outputs):
    classes = [{"name": f"of {tokens}", "output_tokens": tokens} for tokens in outputs]
    workload = {"concurrency": 32, "requests": 32, "timeout_s": 0.25, "classes": classes}
    settings = experiment(SLOPED, random_trace(), workload=workload, measure=measure)
    results = dspark_sim.run(settings)
    assert results.summary.timed_out[0] > 0
    assert results.classes.output_tok_s.sum() == approx(results.summary.output_tok_s[0], rel=1e-12)


def test_a_profile_in_seconds_is_warned_of_when_shown_and_when_run(cli):
    profile = FLAT | {"verify": {"tokens": [1, 8192], "ms": [0.0072, 0.177]}}
    Path("e.yaml").write_text(yaml.safe_dump(experiment(profile)))
    for line in ("profile show profile.yaml", "run e.yaml --no-report"):
        warnings = " ".join(cli(*line.split()).err.split())
        assert "0.0072 ms a step in `verify.ms`, which looks like seconds (7.2 ms)" in warnings
    draft = {"block": {"requests": [1, 256], "ms": [0.0017, 0.011]}}
    assert "`draft.block.ms`" in Profile.model_validate(FLAT | {"draft": draft}).warnings()[0]
    assert not Profile.model_validate(profile | {"host_ms_per_step": 2.0}).warnings()


def test_a_point_that_may_separate_thousands_is_warned_of(cli):
    Path("e.yaml").write_text(yaml.safe_dump(experiment()) + "sla: [1.500, 2.5]\ntitle: '7.000'\n")
    result = cli("run", "e.yaml", "--no-report", "--set", "workload.requests=4.000")
    warnings = " ".join(result.err.split())
    assert "--set workload.requests=4.000: 4.000 is read as 4." in warnings
    assert "write 1500" in warnings and "7.000" not in warnings and result.status == 0
