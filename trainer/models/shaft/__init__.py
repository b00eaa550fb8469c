"""A radiance field anchored to a learned shaft wall."""
