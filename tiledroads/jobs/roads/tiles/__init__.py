"""The work on each tile: evidence, mask, active nodes and their spanning forest."""
