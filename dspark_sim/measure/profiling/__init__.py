"""Timing a model with random weights, to make a profile."""
