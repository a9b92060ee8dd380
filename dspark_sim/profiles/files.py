"""Reading a profile from YAML."""

from pathlib import Path

from dspark_sim.files.document import Document
from dspark_sim.profiles.profile import Profile


def read_profile(path: Path) -> Profile:
    document = Document.read(path)
    document.check_version(newest=1)
    return document.validate(Profile)
