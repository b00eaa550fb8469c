"""A trained field to a cloud and a mesh."""
