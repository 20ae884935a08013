"""Frames, which are atomic structures with their labels: the batch that holds them, and what is computed from it."""
