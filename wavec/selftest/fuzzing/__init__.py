"""Random DSL kernels. The tests compare them with NumPy, and `wavec selftest` with the emulator."""
