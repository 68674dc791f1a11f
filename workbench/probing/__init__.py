"""The doctor: many short probes of one server."""
