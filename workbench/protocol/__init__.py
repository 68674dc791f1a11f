"""Requests, responses and streams: OpenAI's shapes, and the reading of other protocols into them.

`read.read_request` is the request stage. `dialects` has one module for each protocol.
"""
