"""Write the bundled profiles `paper-flash` and `paper-pro` again."""

from pathlib import Path

from dspark_sim.profiles.files import write_profile
from dspark_sim.studies.validation.paper import MODELS, MTP_ACCEPT_LEN, paper_profile

for model in MODELS:
    name = model.lower().replace("v4", "paper")
    write_profile(
        paper_profile(model, MTP_ACCEPT_LEN), Path(__file__).parent.parent / f"profiles/{name}.yaml"
    )
