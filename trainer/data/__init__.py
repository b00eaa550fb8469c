"""Scenes, their readers, and the simulator."""
