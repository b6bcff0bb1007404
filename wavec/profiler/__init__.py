"""Turns the timing model's estimate of a launch into a report: data, text or a page."""
