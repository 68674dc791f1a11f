"""The media stage: a request's images, audio, video and embeddings, checked, fetched and decoded.

`tracker` finds and counts the items, and `load` loads them. Only `decode` and `images` import
numpy and Pillow at once, so that a request of text alone never waits for either.
"""
