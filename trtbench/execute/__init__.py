"""Where trials run: worker processes, the protocol to them, and the journal."""
