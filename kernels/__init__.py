"""Compiled kernels and the numerical methods built on them. They take arrays and scalars.

In cost formulas, nnz is the number of stored entries of a sparse matrix.
"""
