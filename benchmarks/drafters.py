"""The three trained drafters beside the paper's Figure 2. Usage: drafters.py FIGURE.png

Intervals are 95%, from resampling responses. All three drafted for the same responses, so the
differences are paired.
"""

import sys
from pathlib import Path

import numpy as np
from matplotlib.figure import Figure

from dspark_sim.files.bundled import bundled
from dspark_sim.report.style import house_style, line_style, save_figure
from dspark_sim.traces.files import read_trace
from dspark_sim.traces.synthesis import read_recipe
from dspark_sim.traces.trace import Trace

DRAFTERS = {
    "DSpark": ("dspark", "dspark"),
    "DFlash": ("dflash", "dflash"),
    "MTP": ("mtp", "eagle3"),
}
DOMAINS, RESAMPLES, POSITIONS = ("math", "code", "chat"), 2000, np.arange(1, 8)


def reached(trace: Trace) -> np.ndarray:
    """[responses, gamma + 1]: visited rounds with at least 0, 1, … accepted drafts."""
    rows, counts = trace.visited_rows(), np.zeros((len(trace.domains), trace.gamma + 1))
    np.add.at(counts, trace.response_of(rows), trace.accepted[rows, None] >= np.arange(8))
    return counts


def resampled(counts: np.ndarray) -> np.ndarray:
    """Accepted length, then conditional acceptance: a row for the data, then one per resample."""
    weights = np.random.default_rng(0).multinomial(
        len(counts), [1 / len(counts)] * len(counts), RESAMPLES
    )
    totals = np.vstack([np.ones(len(counts)), weights]) @ counts
    with np.errstate(invalid="ignore"):
        return np.column_stack([totals.sum(1) / totals[:, 0], totals[:, 1:] / totals[:, :-1]])


def half_widths(samples: np.ndarray) -> np.ndarray:
    return np.diff(np.nanpercentile(samples[1:], [2.5, 97.5], axis=0), axis=0)[0] / 2


def print_row(name: str, samples: np.ndarray) -> None:
    cells = (
        f"{value:.2f} ± {width:.2f}"
        for value, width in zip(samples[0], half_widths(samples), strict=True)
    )
    print("|", " | ".join([name, *cells]), "|")


def main() -> None:
    files = bundled("trace")
    traces = {name: read_trace(files[f"smollm2-{ours}"]) for name, (ours, _) in DRAFTERS.items()}
    assert len({trace.bounds.tobytes() for trace in traces.values()}) == 1
    counts = {name: reached(trace) for name, trace in traces.items()}
    for name, own in counts.items():
        print_row(name, resampled(own))
    print_row("DSpark − DFlash", resampled(counts["DSpark"]) - resampled(counts["DFlash"]))

    with house_style():
        figure = Figure(figsize=(10, 5.6))
        panels = figure.subplots(2, len(DOMAINS), sharex=True, sharey="row")
        for domain, (above, below) in zip(DOMAINS, panels.T, strict=True):
            for index, (name, (_, theirs)) in enumerate(DRAFTERS.items()):
                samples = resampled(counts[name][np.array(traces[name].domains) == domain])
                print_row(f"{name}, {domain}", samples)
                label = "MTP (the paper: Eagle3)" if name == "MTP" else name
                above.errorbar(
                    POSITIONS + (index - 1) / 10,
                    samples[0, 1:],
                    half_widths(samples)[1:],
                    **line_style(index),
                )
                stated = read_recipe(files[f"qwen3-4b-{theirs}"]).domains[domain].conditional
                below.plot(POSITIONS, stated, label=label, **line_style(index))
            above.set(title=f"SmolLM2-135M, trained here: {domain}", ylim=(0, 1))
            below.set(
                title=f"Qwen3-4B, the paper's Figure 2: {domain}",
                xlabel="draft position",
                ylim=(0, 1),
            )
        figure.supylabel("acceptance, given that the drafts before are accepted", fontsize=9.5)
        panels[1, 0].legend()
    save_figure(figure, Path(sys.argv[1]))


if __name__ == "__main__":
    main()
