"""The `cpu` back end: tiled, threaded NumPy, with Numba for the loops between matrix products."""
