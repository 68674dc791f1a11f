"""Tokens with their origins, masks, incremental decoding, and comparisons of two prompts."""
