"""`run`: timing cases, and explaining what was measured."""
