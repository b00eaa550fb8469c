"""Sorts space into free, occupied and unknown, and searches the free part for a path."""
