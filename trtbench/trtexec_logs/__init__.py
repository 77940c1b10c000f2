"""Reading trtexec's logs and exports as runs."""
