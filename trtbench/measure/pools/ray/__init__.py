"""Jobs on a Ray cluster. Ray is handed only JSON text and the bytes of files."""
