"""What the name of a column suggests that it holds. Its values confirm or contradict that."""

import re

_NUMBERED = r"([\W_](id|idx|index))?"
_EXAMPLE = "doc|example|instance|item|problem|prompt|question|sample|task"
# In order of precedence. A counter or a key may name the examples, or their repeats or categories.
_ROLES = {
    "model": r"(?!doc\.)(.*\.)?model([\W_]?(name|id))?",
    "content": r"(.*\.)?(question|prompt|problem)",
    "repeat": rf"((random[\W_])?seed|epoch|run|trial|repeat|step){_NUMBERED}",
    "label": rf"((true[\W_])?label|target(_hash)?|fold|split|class(?=.)){_NUMBERED}",
    "index": r"|unnamed: \d+|__index_level_\d+__",
    "counter": r"(.*[\W_])?(idx|index)|#|(row|sample|no|nr)\.?",
    "id": rf"(.*\.)?(({_EXAMPLE})[\W_])?(id|uuid)|example|qid",
    "key": r".*[\W_](id|uuid)",
}
BOOKKEEPING, NUMBERING = ("repeat", "label"), ("index", "counter", "id", "key")
_ANY_ROLE = re.compile("|".join(f"(?P<{role}>{x})" for role, x in _ROLES.items()), re.IGNORECASE)
_NUMBERING = re.compile("|".join(_ROLES[role] for role in NUMBERING), re.IGNORECASE)


def role_of(name: object) -> str | None:
    """Returns the key of `_ROLES` that the name suggests, if any."""
    found = _ANY_ROLE.fullmatch(_spaced(name))
    return found.lastgroup if found else None


def names_an_id(name: str) -> bool:
    """Returns whether a name is such as "id", "runId", "index", or nothing."""
    return bool(_NUMBERING.fullmatch(_spaced(name)))


def _spaced(name: object) -> str:
    return re.sub("(?<=[a-z])I[dD]$", " id", str(name))
