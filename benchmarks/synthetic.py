"""Synthetic traces against what they imitate: smollm2-pair's frontier, and DSpark's Figure 5."""

import tempfile
from pathlib import Path

import numpy as np
import yaml
from synthetic_fit import PAPER

import dspark_sim
from dspark_sim.files.bundled import locate
from dspark_sim.traces.files import read_trace
from dspark_sim.traces.statistics import acceptance


def write_recipe(folder, **recipe):
    path = Path(folder) / "recipe.yaml"
    path.write_text(yaml.safe_dump({"version": 1, **recipe}))
    return path


def quickstart(trace):
    settings = yaml.safe_load(locate("experiment", "quickstart").read_text(encoding="utf-8"))
    settings["policies"].append({"type": "threshold", "threshold": 0.7})
    results = dspark_sim.run(settings | {"trace": trace, "sla": [150, 310]}, workers=1)
    gains = results.gains[results.gains.policy == "dspark"].throughput_gain
    print("  dspark's gain at 150 and 310 tok/s/user:", *map("{:+.1%}".format, gains))
    return results.summary.set_index(["policy", "concurrency"]).output_tok_s_per_gpu


def describe(trace):
    rows = trace.visited_rows()
    response = trace.response_of(rows)
    tokens, rounds = np.bincount(response, trace.accepted[rows] + 1), np.bincount(response)
    long = tokens >= 200
    lengths, domain = tokens[long] / rounds[long], np.array(trace.domains)[: len(long)][long]
    within = np.concatenate([lengths[domain == d] - lengths[domain == d].mean() for d in {*domain}])
    print(
        f"  AUC {acceptance(trace, rows).auc[0]:.3f}; responses' accepted lengths have a standard "
        f"deviation of {lengths.std():.2f}, and {within.std():.2f} within a domain"
    )


def compare_frontiers(folder):
    real = read_trace(locate("trace", "smollm2-pair"))
    summary = acceptance(real, real.visited_rows())
    by_survival = {"domains": {"all": {"survival": summary.survival}}}
    recipes = {
        "survival": by_survival,
        "survival and AUC": by_survival | {"auc": summary.auc[0]},
        "accepted length": {"domains": {"all": {"accept_len": summary.accept_len, "gamma": 7}}},
    }
    print("smollm2-pair")
    describe(real)
    measured = quickstart("smollm2-pair")
    for name, recipe in recipes.items():
        print(f"From its {name}: error in throughput over the loads, mean (worst)")
        describe(read_trace(path := write_recipe(folder, **recipe)))
        for policy, errors in (quickstart(path) / measured - 1).groupby("policy", sort=False):
            print(f"  {policy}: {errors.mean():+.1%} ({max(errors, key=abs):+.1%})")


def compare_figure_5(folder):
    raw = locate("experiment", "threshold-sweep").with_suffix("") / "figure-5.yaml"
    domains = yaml.safe_load(raw.read_text(encoding="utf-8"))["domains"]
    for name, trace in {"raw": raw, "calibrated": write_recipe(folder, domains=domains)}.items():
        for domain, paper in PAPER["figure_5"].items():
            settings = [f"trace={trace}", f"workload.domains={{{domain}: 1}}"]
            settings.append("workload.concurrency=64")
            ours = dspark_sim.run("threshold-sweep", overrides=settings, workers=1).summary
            for figure, column in (("accepted", ours.accept_len), ("verified", ours.verify_len)):
                pairs = map("{:.2f} ({:.2f})".format, column, paper[figure])
                worst = max(column / paper[figure] - 1, key=abs)
                print(f"{name}, {domain}, {figure}", *pairs, f"worst {worst:+.0%}", sep=" | ")


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        compare_frontiers(scratch)
        compare_figure_5(scratch)
