"""The names of the places where a kernel or an op can run."""

BACKENDS = ("hip", "emulator", "cpu", "reference")
