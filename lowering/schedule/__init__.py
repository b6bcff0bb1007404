"""Instruction scheduling: an order that needs few registers, then one that hides latency."""
