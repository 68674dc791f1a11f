"""The OpenAI-compatible endpoint, the recording proxy, and what guards them."""
