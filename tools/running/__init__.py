"""Judges tests. It goes into the GPU bundle, so it needs only Python and the launcher."""
