"""What a server needs to read a model: its parsers' flags, or a `response_template`."""
