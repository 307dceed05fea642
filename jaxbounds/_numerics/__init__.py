"""Arithmetic that rounds outward: special functions, roots, quadrature and the kl solver."""
