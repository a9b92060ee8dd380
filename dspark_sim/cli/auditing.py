"""`audit`."""

from typing import Annotated

import typer
from typer import Argument

from dspark_sim.cli.console import progress, say, show_table
from dspark_sim.cli.running import Overrides

_EVIDENCE = (
    "Passing is evidence, not proof: a policy may leak in a state that these trials do not reach."
)


def audit(
    subject: Annotated[
        str,
        Argument(
            metavar="EXPERIMENT | POLICY",
            help="An experiment, whose policies are all audited; FILE.py[:NAME] or MODULE:NAME; "
            "or a policy type, such as dspark.",
        ),
    ],
    overrides: Overrides = None,
) -> None:
    """Is a policy lossless? Exit status 1 if one is not."""
    from dspark_sim.experiment.points.contenders import list_contenders
    from dspark_sim.studies.audit.verdict import audit_contender, open_subject

    inputs = open_subject(subject, overrides or ())
    contenders, verdicts = list_contenders(inputs), {}
    with progress() as update:
        for done, contender in enumerate(contenders):
            update("Policies", done, len(contenders))
            verdicts[contender.label] = audit_contender(inputs, contender)
    show_table(
        "Whether a draft is verified must not depend on that draft, or on later ones",
        ["policy", "admissions changed", "P(A), due 0.70", "largest distance", "verdict"],
        (
            [
                label,
                f"{verdict.perturbations.leaks:,} of {verdict.perturbations.trials:,}",
                f"{verdict.appendix_a_chance:.2f}",
                f"{verdict.largest_distance:.3f}",
                "passed" if verdict.passed else "NOT LOSSLESS",
            ]
            for label, verdict in verdicts.items()
        ),
    )
    say(
        "P(A) is from Appendix A of the DSpark paper. Distance is the total variation from the "
        "target's own output, on toy models."
    )
    for label, verdict in verdicts.items():
        if verdict.perturbations.example:
            say(f"{label}: {verdict.perturbations.example}")
    say(_EVIDENCE)
    if not all(verdict.passed for verdict in verdicts.values()):
        raise typer.Exit(1)
