"""Which trials a command needs, and the result that their records make."""
