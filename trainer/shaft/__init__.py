"""A cloud to an axis, sections, a passage and a verdict. No torch."""
