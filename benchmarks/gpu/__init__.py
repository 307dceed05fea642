"""The jobs that a GPU is for, with their floors and baselines: `python -m benchmarks.gpu`."""
