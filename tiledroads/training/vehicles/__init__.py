"""Training the vehicle detector, mostly on drawn streets."""
