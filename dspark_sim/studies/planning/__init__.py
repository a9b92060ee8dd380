"""Capacity planning: the fewest GPUs that meet an SLO, or the most load that a fleet can take."""
