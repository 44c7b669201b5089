"""A generated town with known roads, and the run over it."""
