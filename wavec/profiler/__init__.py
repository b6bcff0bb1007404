"""Turns the cycle model's estimate of a launch into a report: data, text or a page."""
