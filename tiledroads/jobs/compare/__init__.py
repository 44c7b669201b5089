"""Which roads are new, and one network of the old and the new."""
