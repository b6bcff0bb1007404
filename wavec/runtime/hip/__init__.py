"""Launches on a real GPU, through hip-python."""
