"""Waits, wait states, assembly text and code objects."""
