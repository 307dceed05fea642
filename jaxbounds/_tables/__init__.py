"""One schema (model, example ID, value) for the tables of Python and of the command."""
