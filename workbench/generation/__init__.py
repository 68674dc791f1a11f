"""The generation stage: a backend writes tokens, and `generate` makes choices of them."""
