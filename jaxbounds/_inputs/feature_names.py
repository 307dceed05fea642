"""Matches the columns of a data frame by name to those that a model was fitted on."""

from collections import Counter
from typing import Any

from jaxbounds._inputs.pytrees import map_arrays

type FeatureNames = tuple[str, ...] | None


def get_feature_names(x: Any, *, is_row: bool = False) -> FeatureNames:
    """Returns a data frame's column labels or, with `is_row`, also a Series' index, as text."""
    if hasattr(x, "columns"):
        return tuple(map(str, x.columns))
    return tuple(map(str, x.index)) if is_row and hasattr(x, "iloc") else None


def align_features(name: str, x: Any, expected: FeatureNames, *, is_row: bool = False) -> Any:
    """Returns `x` with its features in the expected order. Unnamed ones are matched by position."""
    actual = get_feature_names(x, is_row=is_row)
    if actual is None or expected is None or actual == expected:
        return x
    if Counter(actual) == Counter(expected) and len(set(actual)) == len(actual):
        indices = {label: index for index, label in enumerate(actual)}
        order = [indices[label] for label in expected]
        return x.take(order, axis=x.ndim - 1) if hasattr(x, "iloc") else x.select(list(expected))
    if _are_positions(actual) or _are_positions(expected):
        return x
    missing, unexpected = Counter(expected) - Counter(actual), Counter(actual) - Counter(expected)
    problem = f"lacks {list(missing)[:5]} and has unexpected {list(unexpected)[:5]}"
    raise ValueError(
        f"{name} must have the feature names that the model was fitted on, but "
        f"{problem if missing or unexpected else 'has duplicate names in another order'}. Select "
        "or rename its columns, or pass .to_numpy() to match them by position"
    )


def get_tree_feature_names(tree: Any, *, is_row: bool = False) -> tuple[FeatureNames, ...]:
    """Returns the names of each array in a pytree, or () if none has any."""
    names: list[FeatureNames] = []
    map_arrays(lambda x: names.append(get_feature_names(x, is_row=is_row)), tree)
    return tuple(names) if any(names) else ()


def align_tree_features(
    name: str, tree: Any, expected: tuple[FeatureNames, ...], *, is_row: bool = False
) -> Any:
    """Applies `align_features` to each array in a pytree."""
    remaining = iter(expected)
    return map_arrays(lambda x: align_features(name, x, next(remaining, None), is_row=is_row), tree)


def _are_positions(names: tuple[str, ...]) -> bool:
    """Returns whether these are the default labels of a frame that was made from an array."""
    return names == tuple(map(str, range(len(names))))
