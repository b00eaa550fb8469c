"""Procedural toys and meshes, photographed into a CO3D tree. Y is up, and a toy faces +Z."""
