"""Builds the manual and the API reference as one site, with Doxygen."""
