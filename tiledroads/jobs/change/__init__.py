"""Which roads were built or removed between two dates of imagery."""
