"""Keeps small results off an accelerator, whose first allocation reserves most of its memory."""

from typing import Any

import jax


def get_host_platform() -> str | None:
    """Returns "cpu", or None if `JAX_PLATFORMS` excludes it. It initialises no back end."""
    platforms = jax.config.values["jax_platforms"]
    return "cpu" if not platforms or "cpu" in platforms.split(",") else None


def put_on_cpu(tree: Any) -> Any:
    """Returns JAX arrays in host memory. They are uncommitted, so they move where they are used."""
    with jax.default_device(get_host_platform()):
        return jax.device_put(tree)
