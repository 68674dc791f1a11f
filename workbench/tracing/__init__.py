"""The stages in order, and the `Trace` that holds their records."""
