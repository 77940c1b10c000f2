"""Summaries, intervals, limits and arrivals. Nothing here reads a file."""
