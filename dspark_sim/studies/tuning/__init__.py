"""From an experiment to the settings of an engine."""
