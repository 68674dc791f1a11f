"""A run: the stages in order, and the `Trace` that holds their records."""
