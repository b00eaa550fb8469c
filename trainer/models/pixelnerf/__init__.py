"""PixelNeRF, the baseline for AS-NeRF."""
