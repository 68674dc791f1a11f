"""Mending a template with small edits, each under a proof that nothing else changed."""
