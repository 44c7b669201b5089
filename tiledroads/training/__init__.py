"""Training of the shape model. Needs the `train` extra."""
