"""Jinja, as transformers sets it up, with every string carrying where its characters came from.

`inputs` copies a request into `Traced` strings. `compiler` turns a template into Python code that
keeps their origins, and `program` runs that code, which writes a `SourceMap`.
"""
