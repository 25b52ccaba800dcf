"""Ways to run a program. Each gives a callable from a dict of arrays to a list of arrays."""
