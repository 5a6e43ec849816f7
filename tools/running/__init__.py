"""Starts jobs and judges them. The GPU bundle carries this, so it needs only Python."""
