"""`jax.jit` with a limit on the compiled code that it keeps.

JAX keeps an executable for each input shape while the function lives. Each takes megabytes, and up
to 200 of the 65,530 memory mappings that Linux allows a process.
"""

import functools
import threading
from collections import OrderedDict
from collections.abc import Callable, Hashable
from typing import Any

import jax

MAX_SHAPES_PER_FUNCTION, MAX_SHAPES = 32, 256

_lock = threading.Lock()
# From the least to the most recently used. A key is a function's identifier and a signature.
_jitted_functions: OrderedDict[tuple[object, Hashable], Callable[..., Any]] = OrderedDict()


def bounded_jit[Result](function: Callable[..., Result], **options: Any) -> Callable[..., Result]:
    """Returns `jax.jit(function, **options)` that frees the code of least recently used shapes.

    Static arguments count as part of the shape if they are passed by keyword.
    """
    identifier, static_names = object(), options.get("static_argnames", ())
    static_names = [static_names] if isinstance(static_names, str) else static_names

    def create_jitted() -> Callable[..., Result]:
        # JAX's caches hold weak references to this copy, so they are emptied when it is dropped.
        @functools.wraps(function)
        def copy(*args: Any, **keywords: Any) -> Result:
            return function(*args, **keywords)

        return jax.jit(copy, **options)

    @functools.wraps(function)
    def call(*args: Any, **keywords: Any) -> Result:
        shapes = [getattr(leaf, "shape", ()) for leaf in jax.tree.leaves((args, keywords))]
        key = identifier, (*shapes, *map(keywords.get, static_names))
        with _lock:
            if (jitted := _jitted_functions.get(key)) is None:
                _evict_for(identifier)
                jitted = _jitted_functions[key] = create_jitted()
            _jitted_functions.move_to_end(key)
        return jitted(*args, **keywords)

    return call


def _evict_for(identifier: object) -> None:
    """Makes room for one more shape of a function."""
    own_keys = [key for key in _jitted_functions if key[0] is identifier]
    if len(own_keys) >= MAX_SHAPES_PER_FUNCTION:
        del _jitted_functions[own_keys[0]]
    elif len(_jitted_functions) >= MAX_SHAPES:
        _jitted_functions.popitem(last=False)
