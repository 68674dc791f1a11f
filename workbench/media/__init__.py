"""Images, audio, video and embeddings in a request: recognising, counting and loading them."""
