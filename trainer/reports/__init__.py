"""Plotly figures and the printable report."""
