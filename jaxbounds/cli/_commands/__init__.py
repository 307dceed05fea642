"""A module for each command, whose `run(options)` returns a `Report`."""
