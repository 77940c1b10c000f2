"""The plain data that every other package speaks: settings, metrics, trials and results."""
