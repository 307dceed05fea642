"""Reads and checks what callers pass: arrays, labels, δ, containers and functions."""
