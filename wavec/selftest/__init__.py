"""`wavec selftest`: what to run on a real GPU, to compare it with the emulator and the timing model."""
