"""Clocks and statistics."""
