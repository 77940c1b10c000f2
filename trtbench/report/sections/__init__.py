"""What a report says, as lines and tables that every format shares."""
