"""The built-in policies and their wrappers."""
