"""The kernel library, written in the DSL, and its registries."""
