"""Write the bundled profiles `paper-flash`, `paper-pro` and `v4-flash-b300-fitted` again."""

from pathlib import Path

from dspark_sim.profiles.files import write_profile
from dspark_sim.studies.validation import v4_flash
from dspark_sim.studies.validation.paper import MODELS, MTP_ACCEPT_LEN, paper_profile

FOLDER = Path(__file__).parent.parent / "profiles"

for model in MODELS:
    name = model.lower().replace("v4", "paper")
    write_profile(paper_profile(model, MTP_ACCEPT_LEN), FOLDER / f"{name}.yaml")

found = v4_flash.fit()
write_profile(
    v4_flash.fitted_profile(found.table_factor, found.request_root_ms),
    FOLDER / "v4-flash-b300-fitted.yaml",
)
