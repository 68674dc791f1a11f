"""Readers of a call's body. Each turns text, cut anywhere, into JSON arguments."""
