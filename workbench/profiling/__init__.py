"""Where the time and memory of a request go, locally or on a server."""
