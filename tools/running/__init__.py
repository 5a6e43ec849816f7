"""Starts jobs and judges them. It is installed and bundled, so it needs only Python."""
