"""Cylinder fits and neighborhood statistics."""
