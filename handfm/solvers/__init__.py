"""The solvers, which improve the parameters one epoch at a time. `base.py` is their interface."""
