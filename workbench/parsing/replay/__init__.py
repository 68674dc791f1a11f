"""Checks of a parser: under many chunkings, and against other parsers."""
