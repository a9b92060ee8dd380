"""The simulator beside published measurements of real engines."""
