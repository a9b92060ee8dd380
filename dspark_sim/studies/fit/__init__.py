"""A profile from benchmark results."""
