"""The steps of reading a trace: its table, its stamps, its counts, and how those are spread."""
