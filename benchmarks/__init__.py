"""Benchmarks. Each is a module, run from the root of the checkout: `python -m benchmarks.NAME`."""
