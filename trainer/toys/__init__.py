"""From photos of a toy to its coloured mesh."""
