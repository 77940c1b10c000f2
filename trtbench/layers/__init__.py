"""Where a run's time goes: matching layers, their changes, their work and advice."""
