"""All that reads trtexec's output or imitates its command line."""
