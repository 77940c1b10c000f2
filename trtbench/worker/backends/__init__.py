"""One package for each runtime. No other code imports a runtime."""
