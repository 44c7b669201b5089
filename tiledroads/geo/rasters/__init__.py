"""Reading imagery as one mosaic on the working grid, and writing rasters."""
