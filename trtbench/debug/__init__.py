"""The `debug` command, as far as it runs in the user's process."""
