"""Running a model: its inputs, sampling, constraints, cache, and the `Pipeline` around them."""
