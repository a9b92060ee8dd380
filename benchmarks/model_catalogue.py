"""Derives the bundled catalogue of models from folders of Hugging Face configs.

    python benchmarks/model_catalogue.py FOLDER...

A file is named OWNER--NAME.json or OWNER--NAME_config.json, and the first folder that has a name
wins. Where a quantised checkpoint's file is that of its base model, its name gives the type.
"""

import json
import re
import sys
from pathlib import Path

import yaml

from dspark_sim.errors import InputError
from dspark_sim.profiles.estimate.catalogue import CATALOGUE
from dspark_sim.profiles.estimate.configs import read_config

TYPE_BY_NAME = {
    "MXFP4": "mxfp4",
    "FP4": "nvfp4",
    "AWQ": "int4",
    "FP8|DeepSeek-R1|DeepSeek-V3": "fp8",
}
# The same architectures under their other names.
OTHER_NAMES = {
    "meta-llama/Llama-3.1-8B": "meta-llama/Meta-Llama-3.1-8B",
    "meta-llama/Llama-3.1-70B-Instruct": "meta-llama/Meta-Llama-3.1-70B",
    "meta-llama/Llama-3.1-405B-Instruct": "meta-llama/Meta-Llama-3.1-405B",
    "meta-llama/Llama-3.3-70B-Instruct": "meta-llama/Meta-Llama-3.1-70B",
}
# Their model cards extend the context of the config that stands in for theirs.
CONTEXTS = {"Instruct-2507": 262_144}


def main(folders):
    models = {}
    for path in (path for folder in folders for path in sorted(Path(folder).glob("*--*.json"))):
        name = path.stem.removesuffix("_config").replace("--", "/")
        if name.endswith("_hf_quant"):
            continue
        try:
            checkpoint = read_config(path)
        except InputError as error:
            print(f"Left out: {str(error).removeprefix(str(path.parent))}")
            continue
        named = (weights for mark, weights in TYPE_BY_NAME.items() if re.search(mark, name))
        if checkpoint.weights == "bf16":
            checkpoint = checkpoint.stored_as(next(named, None))
        fields = checkpoint.model_dump(exclude_defaults=True)
        for mark, tokens in CONTEXTS.items():
            if mark in name:
                fields["architecture"]["max_context"] = tokens
        if name in models and path.with_name(f"{path.stem[:-7]}_hf_quant_config.json").exists():
            del models[name]  # this copy says which layers are quantised
        models.setdefault(name, fields)
    models |= {name: dict(models[same]) for name, same in OTHER_NAMES.items() if same in models}

    shared = {}  # YAML writes one object once
    for fields in models.values():
        own = fields["architecture"]
        fields["architecture"] = shared.setdefault(json.dumps(own), own)
    ordered = dict(sorted(models.items()))
    text = yaml.safe_dump(ordered, sort_keys=False, default_flow_style=None, width=96)
    heading = "# Derived from Hugging Face configs by benchmarks/model_catalogue.py.\n"
    CATALOGUE.write_text(heading + text)
    print(f"{len(models)} models, of {len(shared)} architectures.")


if __name__ == "__main__":
    main(sys.argv[1:])
