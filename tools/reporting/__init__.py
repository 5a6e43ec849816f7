"""spancl-report. It is installed, so it imports only the standard library."""
