"""`trtexec`: imitating trtexec's command line, its log and its exports."""
