"""Builds the manual, with a reference page for each public module."""

import importlib
import inspect
import re
from pathlib import Path
from typing import Any

import jaxbounds

project, release = "jaxbounds", jaxbounds.__version__
extensions = ["myst_parser", "sphinx.ext.autodoc", "sphinx.ext.autosummary", "sphinx.ext.napoleon"]
html_theme, html_title, html_show_copyright = "furo", project, False
myst_heading_anchors = 3
default_role = "literal"
autodoc_typehints, autodoc_member_order, autodoc_preserve_defaults = "none", "bysource", True
autosummary_generate, napoleon_use_ivar = False, True

_SECTION = re.compile(r"(Args|Attributes|Example|Raises|Returns|Warns):")


def _write_reference(name: str) -> None:
    """Writes a page from the module's `__all__`, and those of its public modules."""
    module = importlib.import_module(name)
    listed = [*module.__all__, *getattr(module, "_EXTRAS", ())]
    members = {x: getattr(module, x) for x in sorted(listed, key=str.casefold)}
    own = {x: value for x, value in members.items() if not inspect.ismodule(value)}
    lines = [name, "=" * len(name), "", f".. automodule:: {name}", "", ".. autosummary::"]
    lines += ["   :nosignatures:", "", *(f"   {x}" for x in own), ""]
    for x, value in own.items():
        kind = "class" if inspect.isclass(value) else "function" if callable(value) else "data"
        lines += [f".. auto{kind}:: {x}", *["   :no-value:"] * (kind == "data")]
        lines += ["   :members:", "   :inherited-members: tuple, int"] * inspect.isclass(value) + [
            ""
        ]
    page = Path(__file__).parent / "reference" / f"{name}.rst"
    page.parent.mkdir(exist_ok=True)
    page.write_text("\n".join(lines), "utf-8")
    for x in members.keys() - own.keys():
        _write_reference(f"{name}.{x}")


def _keep_formulas(
    app: Any, what: str, name: str, obj: Any, options: Any, lines: list[str]
) -> None:
    """Shows what is indented above a docstring's first section exactly as it is written."""
    end = next((i for i, line in enumerate(lines) if _SECTION.fullmatch(line)), len(lines))
    for i in reversed(range(2, end)):
        if lines[i].startswith("    ") and not lines[i - 1] and not lines[i - 2].startswith(" "):
            lines[i:i] = [".. code-block:: text", ""]


def _convert_tables(
    app: Any, what: str, name: str, obj: Any, options: Any, lines: list[str]
) -> None:
    """Rewrites Markdown tables, and keeps any other bar from meaning a substitution."""
    converted = []
    for line, above in zip(lines, ["", *lines], strict=False):
        if not line.startswith("| "):
            converted += (
                []
                if line.startswith("|-")
                else [line if line[:1] == " " else line.replace("|", "∣")]
            )
            continue
        if not above:
            converted += [".. list-table::", "   :header-rows: 1", ""]
        first, *rest = (cell.strip() for cell in line[1:-1].split("|"))
        converted += [f"   * - {first}", *(f"     - {cell}" for cell in rest)]
    lines[:] = converted


def _is_foreign(app: Any, what: str, name: str, obj: Any, skip: bool, options: Any) -> bool | None:
    return str(getattr(obj, "__module__", "")).startswith("sklearn") or None


def setup(app: Any) -> None:
    """Writes the reference pages, and registers the hooks with Sphinx."""
    _write_reference("jaxbounds")
    app.connect("autodoc-process-docstring", _keep_formulas, priority=400)
    app.connect("autodoc-process-docstring", _convert_tables, priority=400)
    app.connect("autodoc-skip-member", _is_foreign)
