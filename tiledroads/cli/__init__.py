"""The command line: a thin shell round the Python functions."""
