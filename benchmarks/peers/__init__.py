"""Other people's kernels, and how to launch them."""
