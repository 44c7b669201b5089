"""Files on disk and in the cloud: their names, their bytes, and outputs that appear whole."""
