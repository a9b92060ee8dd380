"""Simulating points: here, in a pool or on Dask, and never twice."""
