"""AS-NeRF."""
