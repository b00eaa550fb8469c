"""File formats: images, video and point clouds."""
