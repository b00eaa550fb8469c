"""Radiance fields. Each is a function from `Rays` to a `Rendering`."""
