"""Fits the model to timings that others have published, and validates it on those that the fit never saw."""
