"""Reports of a result. sections/ decides what is said, and formats/ and html/ how."""
