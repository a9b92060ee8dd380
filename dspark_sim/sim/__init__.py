"""The cluster. SimPy owns time between replicas; `step.py` holds what happens inside one."""
