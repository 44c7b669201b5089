"""Regions, tiles and halos: the only code that knows Dask."""
