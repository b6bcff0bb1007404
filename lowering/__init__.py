"""Passes that take the tile dialect to per-thread MLIR, and that to machine IR."""
