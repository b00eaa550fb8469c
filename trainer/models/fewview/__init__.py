"""What the models that learn from many toys, and are then given one to five photos, share."""
