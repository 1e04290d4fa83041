"""The `qcompile` command. Each command's module is imported only when it runs, to keep `--help` quick."""

import io
import os
import re
import signal
import sys
from collections.abc import Sequence
from importlib import import_module

from qcompile.cli.arguments import parse
from qcompile.quantizer.errors import UserError

MISTAKE = 2

_OUT_OF_MEMORY = re.compile("can't allocate memory|out of memory|can't start new thread")  # as torch says it


def main(argv: Sequence[str] | None = None) -> int:
    """Returns 0, 1 if the work was done and its result is bad, or 2 after a mistake of the user's."""
    arguments = parse(sys.argv[1:] if argv is None else argv)
    from qcompile.cli import console

    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")  # a name that the terminal's encoding lacks
    # Unwind on SIGTERM as on Ctrl-C, so that half-written output is removed.
    previous = signal.signal(signal.SIGTERM, signal.default_int_handler)
    try:
        module, function = arguments.handler.split(":")
        status = getattr(import_module(f"qcompile.cli.{module}"), function)(arguments)
        sys.stdout.flush()
        return status or 0
    except UserError as error:
        console.error(str(error))
    except BrokenPipeError:  # the reader has gone, as in `qcompile inspect DIR | head`
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        return 0
    except OSError as error:
        console.error(
            f"{error.filename}: {error.strerror}" if error.filename else error.strerror or str(error)
        )
    except (MemoryError, RuntimeError) as error:
        if isinstance(error, RuntimeError) and not _OUT_OF_MEMORY.search(str(error)):
            raise
        console.error("out of memory: close other programs, or use a smaller model or input size")
    except KeyboardInterrupt:
        console.error("interrupted")
        return 128 + signal.SIGINT
    finally:
        signal.signal(signal.SIGTERM, previous)
    return MISTAKE
