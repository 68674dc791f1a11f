"""Logs as people have them, read into entries: a request as it was sent, and its answer."""
