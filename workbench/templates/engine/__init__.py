"""Jinja, as transformers sets it up, with every string carrying where its characters came from."""
