"""Footage to a posed scene: decode, score, select, match, pose, scale."""
