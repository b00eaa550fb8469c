"""Simulated inputs with exact truth."""
