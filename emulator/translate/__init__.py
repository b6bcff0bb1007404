"""Turns each instruction into steps: calls of the native routines."""
