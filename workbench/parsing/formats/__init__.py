"""Output formats: their shape, the shipped ones, and finding the one that fits."""
