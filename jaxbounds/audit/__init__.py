"""How often a bound fails, and by how much it overshoots: exactly, or by simulation."""

from jaxbounds.audit._exact import Enumeration, exact
from jaxbounds.audit._simulate import Simulation, simulate

__all__ = ["Enumeration", "Simulation", "exact", "simulate"]
