"""The built-in sources of losses."""
