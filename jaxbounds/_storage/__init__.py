"""Files that the library writes and reads back: archives and checkpoints."""
