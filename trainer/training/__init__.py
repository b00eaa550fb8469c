"""The Lightning machinery around every model."""
