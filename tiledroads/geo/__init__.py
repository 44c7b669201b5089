"""Sources, the working grid and files: the only code that knows GDAL."""
