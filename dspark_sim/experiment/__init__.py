"""From an experiment's settings to its results."""
