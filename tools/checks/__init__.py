"""./dev check: what CI verifies besides the tests and the linters."""
