"""Reading an experiment's inputs, and expanding its settings into scenarios."""
