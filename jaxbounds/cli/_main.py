"""Runs a command, and turns whatever goes wrong into one line."""

import contextlib
import importlib
import io
import os
import sys
import warnings
from argparse import Namespace
from collections.abc import Sequence

from jaxbounds._inputs.text import printable
from jaxbounds.cli._parser import UsageError, make_parser

_FAILED, _MISUSED, _INTERRUPTED = 1, 2, 130


def main(arguments: Sequence[str] | None = None) -> int:
    """Runs `jaxbounds` with these arguments, or those of the process. Returns the exit status."""
    if arguments is None:  # the process is the command's own, so it takes GPU memory only as needed
        os.environ.setdefault("XLA_PYTHON_CLIENT_PREALLOCATE", "false")
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")
    try:
        _run(make_parser().parse_args(arguments))
    except UsageError as error:
        return _fail(str(error), _MISUSED)
    except KeyboardInterrupt:
        return _fail("interrupted", _INTERRUPTED)
    except BrokenPipeError:  # the reader has seen enough, and Python would complain again at exit
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        return _FAILED
    except OSError as error:
        return _fail(f"{error.filename}: {error.strerror}" if error.filename else str(error))
    except (ValueError, ModuleNotFoundError) as error:
        return _fail(str(error))
    except MemoryError:
        return _fail("there is not enough memory for this")
    except Exception as error:
        if os.environ.get("JAXBOUNDS_TRACEBACK"):
            raise
        return _fail(f"unexpected {error!r}; set JAXBOUNDS_TRACEBACK=1 to see where")
    return 0


def _run(options: Namespace) -> None:
    # From here on, imports take seconds.
    from jaxbounds._storage.locks import lock_path
    from jaxbounds.cli import _outputs

    _outputs.check(options)
    command = importlib.import_module(f"jaxbounds.cli._commands.{options.command}")
    state_lock = lock_path(options.state) if options.state else contextlib.nullcontext()
    with state_lock, warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always", UserWarning)
        report = command.run(options)
        _outputs.save(report, options)
    cautions = list(dict.fromkeys(str(warning.message) for warning in caught))
    print(report.as_json(options.command, cautions) if options.json else report, flush=True)
    for caution in cautions:
        print(f"jaxbounds: warning: {printable(caution)}", file=sys.stderr)


def _fail(message: str, status: int = _FAILED) -> int:
    print(f"jaxbounds: error: {printable(message)}", file=sys.stderr)
    return status
