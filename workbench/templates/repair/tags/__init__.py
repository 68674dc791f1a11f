"""Placing generation tags: cut the source into units, watch each one write, plan the blocks."""
