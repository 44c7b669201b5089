"""Training the road models: the shipped ones, and those tuned to a user's imagery."""
