"""A run from its start to its ending, and how its events reach viewers."""
