"""Plots of results. This needs the extra `jaxbounds[plot]`.

Each function draws on the matplotlib axes `ax`, or on a new figure, and returns the axes. Names are
shown as they are, and never as mathtext.
"""

from jaxbounds._runtime import extras as _extras

_extras.require("matplotlib", "plot", "plotting")

from jaxbounds.plot._bounds import bounds, certificates
from jaxbounds.plot._coverage import coverage
from jaxbounds.plot._fits import history, posterior, stages
from jaxbounds.plot._regret import regret

__all__ = ["bounds", "certificates", "coverage", "history", "posterior", "regret", "stages"]
