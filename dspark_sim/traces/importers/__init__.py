"""Traces from what running engines can dump."""
