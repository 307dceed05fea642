"""Statistical guarantees in JAX: sound, differentiable and fast.

Names load on first use, so importing the package imports nothing else. `__init__.pyi` lists them
for type checkers.
"""

import importlib as _importlib

_MODULES = (
    "audit",
    "concentration",
    "extend",
    "information",
    "learners",
    "neural",
    "offline",
    "online",
    "optimize",
    "pacbayes",
    "selection",
    "vote",
)
_EXTRAS = ("plot", "sklearn")  # left out of `import *`, as they need an optional package
_HOMES = {
    "Categorical": "distributions",
    "Certificate": "certificate",
    "Gaussian": "gaussian",
    "binary_kl": "divergences",
    "kl_inverse_lower": "divergences",
    "kl_inverse_upper": "divergences",
    "sample_size": "planning",
}

__version__ = "0.1.0"
__all__ = sorted([*_MODULES, *_HOMES])


def __getattr__(name: str) -> object:
    if name in _MODULES or name in _EXTRAS:
        return _importlib.import_module(f"{__name__}.{name}")
    if name in _HOMES:
        globals()[name] = getattr(_importlib.import_module(f"{__name__}.{_HOMES[name]}"), name)
        return globals()[name]
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")


def __dir__() -> list[str]:
    return [*__all__, "__version__"]
