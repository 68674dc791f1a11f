"""The protocols in which a request may be written."""
