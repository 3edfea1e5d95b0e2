"""The command line: a thin shell over the public interface. Nothing heavy loads until a command runs."""

import io
import os
import signal
import sys
import warnings
from collections.abc import Sequence

from bayesgem.cli.interrupts import on_interrupt
from bayesgem.cli.parser import build_parser, in_shell_terms
from bayesgem.errors import InputError

_BAD_INPUT, _FAILED, _INTERRUPTED, _PIPE_CLOSED = 2, 1, 130, 141


def main(arguments: Sequence[str] | None = None) -> int:
    """Run one command, and return its exit status."""
    parser = build_parser()
    options = vars(parser.parse_args(arguments))
    if (command := options.pop("command")) is None:
        parser.print_help(sys.stderr)
        return _BAD_INPUT
    if isinstance(sys.stdout, io.TextIOWrapper):
        # A label may have letters that a terminal lacks. A file or a pipe gets them whatever the system's code page.
        sys.stdout.reconfigure(encoding=None if sys.stdout.isatty() else "utf-8", errors="backslashreplace")
    try:
        # Compiled code never looks for a KeyboardInterrupt, so Ctrl-C is left to end the process by itself.
        with on_interrupt(signal.SIG_DFL), warnings.catch_warnings():
            for category in (DeprecationWarning, FutureWarning):
                warnings.simplefilter("ignore", category)
            warnings.simplefilter("default", UserWarning)
            warnings.showwarning = lambda message, *_, **__: _report("warning", message)
            from bayesgem.cli.commands import COMMANDS

            COMMANDS[command](options)
            sys.stdout.flush()
    except BrokenPipeError:
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())  # Or the flush at exit would fail again.
        return _PIPE_CLOSED
    except InputError as error:
        _report("error", error)
        return _BAD_INPUT
    except (OSError, MemoryError) as error:
        _report("error", str(error) or "Out of memory. Try a part of the data, or fewer labels or variables.")
        return _FAILED
    except KeyboardInterrupt:
        return _INTERRUPTED
    return 0


def _report(kind: str, message: object) -> None:
    print(f"bayesgem: {kind}: {in_shell_terms(' '.join(str(message).splitlines()))}", file=sys.stderr)
