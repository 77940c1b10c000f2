"""A decoder's inputs, their roles, and their shapes at each step."""
