"""Three suites of real work: GEMMs, attention, and other people's Triton kernels."""
