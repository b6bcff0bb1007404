"""The timing model. It is driven by the emulator's traces, and knows nothing of who compiled a kernel."""
