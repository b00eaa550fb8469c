"""Fieldgauge turns pictures into measured 3D.

Conventions, everywhere inside the package: OpenCV camera axes (x right, y down, z forward), pixel
centres at +0.5, and transforms named `world_from_camera`. A shaft's world is in millimetres, with z
the depth and x towards 12 o'clock.
"""

__version__ = "0.4.0"
