"""A shaft with exact truth, and a renderer that films it."""
