"""Profiles composed from NVIDIA's measured kernel timings."""
