"""`compare`: pairing runs, their comparability, verdicts and histories."""
