"""Routers, caches, pools, ranks and limits, on cases worked by hand.

A step takes 10 ms on FLAT, and 1 ms a token on PER_TOKEN. A letter of a prompt is 4 tokens.
"""

import numpy as np
import pytest
from pytest import approx

from dspark_sim.policies.fixed import Fixed
from dspark_sim.profiles.profile import Profile
from dspark_sim.sim.scenario import PrefillPool, build_cluster
from dspark_sim.workloads.traffic import Workload
from tests.builders import FLAT, PER_TOKEN, log_of, replay, scenario, times_ms

CACHING = {"prefix_cache": True, "block_size": 4}


def cached_tokens(arrivals, **changes):
    return replay(arrivals, PER_TOKEN, **CACHING | changes).requests["cached_tokens"].tolist()


def one_by_one(*prompts):
    return [(1000 * place, prompt, 1) for place, prompt in enumerate(prompts)]


def test_power_of_two_on_two_replicas_always_sees_both():
    ranks = replay([(0, 1, 5)] * 40, replicas=2, router="power-of-two").requests["rank"]
    assert (ranks[::2] != ranks[1::2]).all()


def test_power_of_two_follows_its_mean_field_limit():
    """With n balls in n bins, the share of empty bins tends to 1 - tanh(1). At random it is 1/e."""
    ranks = replay([(0, 1, 1)] * 4000, replicas=4000, router="power-of-two").requests["rank"]
    assert 1 - len(set(ranks)) / 4000 == approx(1 - np.tanh(1), abs=0.015)


def test_a_prefix_affine_router_follows_the_prefix():
    arrivals = [(0, "ab", 1), (0, "cd", 1), (99, "cde", 1), (199, "abe", 1), (299, "cdef", 1)]
    assert cached_tokens(arrivals, replicas=2, router="prefix-affine") == [0, 0, 8, 8, 12]
    assert cached_tokens(arrivals, replicas=2, router="least-loaded") == [0, 0, 0, 8, 12]


def test_a_prefix_affine_router_spills_over_when_four_ahead():
    arrivals = [(0, "a", 1), *[(99, "ab", 1)] * 7]
    ranks = replay(arrivals, replicas=2, router="prefix-affine", **CACHING).requests["rank"]
    assert ranks.tolist() == [0, 0, 0, 0, 0, 0, 1, 0]


def test_a_hit_skips_its_prefill_but_never_the_last_block():
    times = times_ms(one_by_one("abc", "abd", "abc", "xbc"), PER_TOKEN, **CACHING)
    assert [first % 1000 for first, _ in times] == [12, 4, 4, 12]


def test_the_least_recently_used_goes_first_and_a_prompts_end_before_its_start():
    """The pool holds six blocks. `ef` evicts the `d` of `cd`, because `ab` was used since."""
    prompts = one_by_one("ab", "cd", "abx", "ef", "cdx")
    assert cached_tokens(prompts, kv_tokens=24) == [0, 0, 8, 0, 4]


@pytest.mark.parametrize(("output_tokens", "kept"), [(9, 8), (10, 4), (14, 0)])
def test_a_growing_output_evicts_the_cache(output_tokens, kept):
    """Of six blocks, the second request comes to hold four, five or six."""
    arrivals = [(0, "ab", 1), (100, "cd", output_tokens), (999, "abx", 1)]
    assert cached_tokens(arrivals, kv_tokens=24)[2] == kept


def test_running_requests_share_their_prefix():
    """Each needs five blocks of seven. They run together only by sharing."""
    arrivals = [(0, "abcd", 4), (5, "abcd", 4)]
    assert times_ms(arrivals, kv_tokens=28, **CACHING) == [(10, 40), (20, 50)]
    assert times_ms(arrivals, kv_tokens=28, block_size=4) == [(10, 40), (50, 80)]


def test_hits_come_in_whole_kv_blocks():
    assert cached_tokens(one_by_one("abcde", "abcxy"), block_size=8) == [0, 8]


def test_a_stated_hit_rate_saves_compute_and_no_kv():
    arrivals = [(0, 100, 1), (0, 100, 1)]
    times = times_ms(arrivals, PER_TOKEN, prefix_hit_rate=0.75, kv_tokens=160)
    assert times == [(25, 25), (50, 50)]


def test_a_prefill_pool_and_its_transfer():
    """Prefill takes 1 ms a token, the transfer 3 ms and 0.5 ms a token, and a decode step 10 ms."""
    profile = Profile.model_validate(PER_TOKEN | {"gpus": 4})
    pool = PrefillPool(profile, replicas=2, transfer_ms=3, transfer_ms_per_token=0.5)
    times = times_ms([(0, 20, 5), (0, 40, 1), (1, 10, 1)], prefill_pool=pool)
    # They reach the decode pool at 20 + 13, 40 + 23, and 30 + 8, during the first one's step.
    assert times == [(43, 83), (73, 73), (53, 53)]
    assert scenario(FLAT | {"gpus": 2}, replicas=3, prefill_pool=pool).gpus == 3 * 2 + 2 * 4


def test_a_prefill_pool_caches_prefixes_and_drafts_nothing():
    drafting = PER_TOKEN | {"draft": {"block": {"requests": [1], "ms": [100]}}}
    pool = PrefillPool(Profile.model_validate(drafting), replicas=1)
    arrivals, policy = one_by_one("abc", "abd"), Fixed(k=2)
    times = times_ms(arrivals, prefill_pool=pool, policy=policy, **CACHING)
    assert [first for first, _ in times] == [22, 1014]


def test_ranks_step_at_the_pace_of_the_largest_batch():
    """One rank prefills 30 tokens and the other 10. Then the first is idle."""
    arrivals = [(0, 30, 1), (0, 10, 3)]
    assert times_ms(arrivals, PER_TOKEN, dp_ranks=2) == [(30, 30), (30, 32)]
    assert times_ms(arrivals, PER_TOKEN, replicas=2) == [(30, 30), (10, 12)]
    assert scenario(FLAT | {"gpus": 2}, replicas=3, dp_ranks=4).gpus == 24


def test_an_idle_rank_waits_for_the_step_in_progress():
    assert times_ms([(0, 30, 1), (5, 10, 1)], PER_TOKEN, dp_ranks=2) == [(30, 30), (40, 40)]


def test_each_rank_verifies_its_own_drafts():
    """Two drafts are accepted in a step of five tokens, on each rank."""
    times = times_ms([(0, 1, 7)] * 3, PER_TOKEN, dp_ranks=2, policy=Fixed(k=4))
    assert times == [(2, 22)] * 3


def test_prefill_first_stalls_decodes():
    """The second prompt takes two steps, in which the first request emits nothing."""
    arrivals, budget = [(0, 8, 4), (15, 16, 2)], {"max_num_batched_tokens": 10}
    assert times_ms(arrivals, prefill="first", **budget) == [(10, 60), (40, 50)]
    assert times_ms(arrivals, prefill="chunked", **budget) == [(10, 40), (40, 50)]


@pytest.mark.parametrize(("kv_tokens", "first_token_ms"), [(121, 20), (120, 1020)])
def test_prefill_first_reserves_for_running_requests(kv_tokens, first_token_ms):
    """The first holds 10 tokens and owes 100, so 70 are reserved. The second needs 36 + 5."""
    arrivals, pool = [(0, 10, 101), (5, 36, 5)], {"kv_tokens": kv_tokens, "block_size": 1}
    assert times_ms(arrivals, prefill="first", **pool)[1][0] == first_token_ms


@pytest.mark.parametrize(("prompts", "retracted"), [((4, 6), 1), ((6, 4), 0)])
def test_retraction_takes_the_fewest_output_tokens_then_the_longest_prompt(prompts, retracted):
    """Admission reserves 4,096 tokens each, and both go on for longer than that."""
    arrivals = [(0, prompt, 5000) for prompt in prompts]
    requests = replay(arrivals, prefill="first", kv_tokens=9000, block_size=1).requests
    assert np.flatnonzero(requests["preemptions"]).tolist() == [retracted]
    # They hold 10 tokens and 2 more a step, so the pool is full with 4,496 tokens out of each.
    assert requests["finish_ns"][[1 - retracted, retracted]].tolist() == [5000e7, 5504e7]


def test_retraction_spares_a_longer_prompt_that_is_further_on():
    arrivals = [(0, 6, 5000), (25, 4, 5000)]
    requests = replay(arrivals, prefill="first", kv_tokens=9000, block_size=1).requests
    assert requests["preemptions"].tolist() == [0, 1]


def test_the_reserve_falls_with_steps_and_is_reset_by_a_retraction():
    def ratio_after(arrivals, steps):
        workload = Workload(None, None, 1, 1, len(arrivals), arrivals=log_of(arrivals))
        run = scenario(workload=workload, prefill="first", kv_tokens=9000, block_size=1)
        cluster = build_cluster(run, 0, 0)
        cluster.env.step()
        cluster.pools[0].run_steps(steps * 10**7)
        return cluster.pools[0].state.ranks["reserve_ratio"][0]

    pair = [(0, 4, 5000), (0, 6, 5000)]
    assert ratio_after(pair, 1 + 300) == approx((0.7 + 0.098) / 2)
    assert ratio_after(pair, 1 + 700) == approx(0.098)
    assert ratio_after(pair, 4497) == approx((4496 + 20) / (5000 + 1))


def test_prefill_first_holds_kv_two_blocks_of_drafts_ahead():
    workload = Workload(1, None, 10, 2, requests=1)
    run = scenario(workload=workload, prefill="first", block_size=1, policy=Fixed(k=3))
    cluster = build_cluster(run, 0, 0)
    cluster.run()
    assert cluster.pools[0].state.ranks["held_blocks"][0] == 10 + 2 * (3 + 1)


def test_a_full_queue_turns_requests_away():
    arrivals = [(0, 1, 3), (1, 1, 1), (2, 1, 1), (3, 1, 1), (31, 1, 1)]
    requests = replay(arrivals, max_num_seqs=1, max_queue=2).requests
    assert requests["queue_full"].tolist() == [False, False, False, True, False]
    assert (requests["finish_ns"] / 1e6).tolist() == [30, 40, 50, 3, 60]


def test_a_bounded_queue_loses_what_theory_says():
    """In M/D/1/2 at load r, a share 1 - 1 / (r + exp(-r)) is turned away."""
    workload = Workload(None, 120.0, 1, 1, requests=30_000)
    run = scenario(workload=workload, max_num_seqs=1, max_queue=1)
    lost = build_cluster(run, 0, 0).run().requests["rejected"].mean()
    assert lost == approx(1 - 1 / (1.2 + np.exp(-1.2)), abs=0.01)


def test_a_time_out_frees_the_slot_when_the_step_ends():
    """The first is dropped while it runs, and the second while it waits."""
    arrivals = [(0, 1, 100), (2, 1, 1), (20, 1, 1), (25, 1, 1)]
    requests = replay(arrivals, max_num_seqs=1, timeout_s=0.035).requests
    assert requests["timed_out"].tolist() == [True, True, False, False]
    assert (requests["finish_ns"] / 1e6).tolist() == [35, 37, 50, 60]


@pytest.mark.parametrize(("timeout_s", "timed_out"), [(0.025, True), (0.03, False)])
def test_a_time_out_in_the_last_step(timeout_s, timed_out):
    assert replay([(0, 1, 3)], timeout_s=timeout_s).requests["rejected"][0] == timed_out
