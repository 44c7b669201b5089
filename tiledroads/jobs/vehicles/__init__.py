"""Vehicle outlines from drone and aerial imagery."""
