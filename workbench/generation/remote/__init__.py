"""Asking someone else's server: the connection, and one small module for each engine."""
