"""A profile from a model's config and a GPU's data sheet."""
