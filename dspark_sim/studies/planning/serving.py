"""What to do with a plan's winner: serve it, and measure it."""

from collections.abc import Iterator
from pathlib import Path

from dspark_sim.files.escapes import shell_word
from dspark_sim.profiles.estimate.catalogue import catalogue, find_model
from dspark_sim.profiles.files import profile_bytes
from dspark_sim.studies.fit.next_runs import Load, next_runs
from dspark_sim.studies.planning.planner import Verdict
from dspark_sim.studies.planning.trials import Trial
from dspark_sim.studies.tuning.commands import ENGINE_NAMES, Files, serving_commands
from dspark_sim.studies.tuning.served import ServingOptions, served_by
from dspark_sim.workloads.lengths import mean_length

ESTIMATE = "estimate.yaml"
_RUNS = 2
_REQUESTS_PER_CLIENT, _LEAST_REQUESTS = 8, 32


def next_steps(winner: Verdict, folder: Path) -> tuple[str, dict[str, bytes]]:
    """Text to paste into a shell, and the files in `folder` that it names."""
    assert winner.chosen is not None
    scenario, case = winner.chosen.point.scenario, winner.case
    where = Files(folder, trace_name=case.inputs.name_of(scenario.trace))
    blocks, files = [], dict[str, bytes]()
    for command in serving_commands(scenario, files=where):
        name = ENGINE_NAMES[command.engine]
        if scenario.preset not in (None, command.engine):
            continue
        if command.refusal:
            blocks.append(_comment(f"{name} cannot serve this: {command.refusal}"))
            continue
        notes = [f"Serve it with {name}. The command has not been tried on a GPU.", *command.notes]
        blocks.append("\n".join([*map(_comment, notes), command.text]))
        files |= command.files
    if scenario.profile.provenance.kind == "estimated":
        blocks.append("\n".join(_benchmarks(winner.chosen, folder)))
        files[ESTIMATE] = profile_bytes(scenario.profile)
    return "\n\n".join(blocks), files


def lacks_mtp_head(verdict: Verdict) -> bool:
    """Whether it drafts with `mtp` on a model whose config is known to have no such layer."""
    assert verdict.chosen is not None
    scenario = verdict.chosen.point.scenario
    policy, details = scenario.policy, scenario.profile.provenance.details
    if not (policy.k and policy.drafter and policy.drafter.method == "mtp"):
        return False
    if "mtp_layers" in details:
        return not details["mtp_layers"]
    model = served_by(scenario, ServingOptions()).model
    return model in catalogue() and not find_model(model).architecture.mtp_layers


def _benchmarks(chosen: Trial, folder: Path) -> Iterator[str]:
    scenario, metrics = chosen.point.scenario, chosen.metrics
    input_tokens, output_tokens = (
        max(2, round(mean_length(own))) for own in scenario.workload.overall_lengths()
    )
    decoding = metrics["output_tok_s"] * metrics["mean_tpot_ms"] / 1000 / scenario.replicas
    concurrency = round(decoding) if decoding >= 1 else 1  # by Little's law
    loads = (concurrency, 2 * concurrency)  # the SLO is missed in the busy moments
    wanted = [Load(load, input_tokens, output_tokens, scenario.policy) for load in loads]
    runs = [*dict.fromkeys([*next_runs(scenario.profile, wanted, count=2 * _RUNS), *wanted])]
    model = shell_word(served_by(scenario, ServingOptions()).model)
    yield _comment("These two runs on one replica would narrow the range most.")
    for number, load in enumerate(runs[:_RUNS], start=1):
        requests = max(_LEAST_REQUESTS, _REQUESTS_PER_CLIENT * load.concurrency)
        yield _comment(f"Run {number}: {load}.")
        yield (
            f"vllm bench serve --model {model} --dataset-name random --ignore-eos \\\n"
            f"  --random-input-len {load.input_tokens} --random-output-len {load.output_tokens} "
            f"--max-concurrency {load.concurrency} --num-prompts {requests} \\\n"
            f"  --save-result --result-filename run-{number}.json"
        )
    drafter = scenario.policy.drafter
    yield _comment("Then fit the estimate to them, and plan again with `profile: fitted.yaml`.")
    yield (
        f"dspark-sim profile fit run-1.json run-2.json --start {shell_word(str(folder / ESTIMATE))}"
        f"{f' --drafter {drafter.method}' if drafter else ''} --out fitted.yaml"
    )


def _comment(text: str) -> str:
    """A note may name an option, which is one of `tune`."""
    return f"# {' '.join(text.split())}".replace("give --", "give `tune` --")
