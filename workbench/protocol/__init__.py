"""OpenAI request and response models, and the ways users hand us requests."""
