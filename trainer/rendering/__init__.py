"""The hash grid, samplers and the volume compositor that all models share."""
