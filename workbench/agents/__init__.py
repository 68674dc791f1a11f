"""A log of an agent's requests: its conversations, its cache breaks, and where its context goes."""
