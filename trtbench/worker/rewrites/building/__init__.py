"""What drives a build whose model is rewritten, or whose engine is checked."""
