"""Convert Python objects to records and query inputs, for the client and the library alike.

NumPy, SciPy and data frames are recognised by their interfaces, so that none is imported unless it is in use.
"""
