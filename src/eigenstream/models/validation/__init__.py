"""Validate an untrusted model state, because kernels do not check bounds.

Every array's dtype, shape and range is checked, and derived arrays are recomputed and compared. That
shows that the model is safe to use, but not that training on its data would give these values.
"""
