"""Atomic structures: reading them, splitting them, and their statistics."""
