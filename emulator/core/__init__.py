"""The interpreter, in numba. Only the one-time build imports it: launches run its cached machine code."""
