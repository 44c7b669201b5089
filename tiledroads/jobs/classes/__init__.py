"""What `landcover` and `texture` share: labels in, a smoothed and assessed class raster out."""
