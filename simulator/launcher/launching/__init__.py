"""Starts and supervises ranks. It is installed and bundled, so it needs only Python."""
