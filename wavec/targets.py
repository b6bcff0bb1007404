"""The names of the GPUs that wavec serves: all that the compiler and the emulator share."""

TARGET_NAMES = ("gfx90a", "gfx942", "gfx950")
DEFAULT_TARGET = "gfx950"
WAVE_SIZE = 64
