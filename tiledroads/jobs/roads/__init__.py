"""Road networks. `pipeline.py` is the method in outline."""
