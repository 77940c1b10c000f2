"""What a model's file is, and the shapes that it takes. Nothing here needs a GPU."""
