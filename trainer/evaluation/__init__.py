"""Scores renderings under a stated protocol, and compares runs."""

FORMAT = 1  # Of metrics.json.
