"""Says how to install an optional package that is missing."""

from importlib.util import find_spec


def require(module: str, extra: str, purpose: str) -> None:
    """Raises unless the module, which that extra installs, can be imported."""
    if find_spec(module) is None:
        message = f'{purpose} needs {module}: pip install "jaxbounds[{extra}]"'
        raise ModuleNotFoundError(message, name=module)
