"""Segmentation by texture (Reulke and Lippok 2008)."""
