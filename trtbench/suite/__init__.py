"""`suite` and `init`: named cases in a file, held to a baseline."""
