"""What runs inside a worker process. The user's process never imports it."""
