"""Nerfacto, the general radiance field."""
