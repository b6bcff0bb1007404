"""Passes from the tile dialect to per-thread upstream MLIR."""

TILE_PASSES = ()
