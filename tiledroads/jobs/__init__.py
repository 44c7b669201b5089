"""One package for each thing that users ask for."""
