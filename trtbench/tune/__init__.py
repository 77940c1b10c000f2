"""The `tune` command: the search for the fastest build that keeps its bound."""
