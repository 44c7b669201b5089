"""From the tiles' graphs to one network: join, bridge gaps, prune, and write edges."""
