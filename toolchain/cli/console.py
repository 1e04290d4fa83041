"""Printing. Results go to standard output; progress, warnings and errors to standard error."""

import json
import re
import shlex
import sys
import textwrap
import time
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from typing import Any

from rich.console import Console
from rich.table import Table
from rich.text import Text

_CONTROL = re.compile(r"[\x00-\x08\x0b-\x1f\x7f-\x9f\ud800-\udfff]")
_PIPE_WIDTH = 400  # so that a table in a log or a pipe is never folded
_LOG_INTERVAL_SECONDS = 10
_TITLE_WIDTH = 13


def _plain(text: object, style: str = "") -> Text:
    """Names come from users' files, so neither markup nor terminal codes in them may act."""
    return Text(_CONTROL.sub("?", str(text)), style)


class _Console(Console):
    def __init__(self, stderr: bool = False) -> None:
        stream = sys.stderr if stderr else sys.stdout
        super().__init__(stderr=stderr, width=None if stream.isatty() else _PIPE_WIDTH, highlight=False)

    def on_broken_pipe(self) -> None:
        raise BrokenPipeError


def say(text: object = "", style: str = "") -> None:
    _Console().print(_plain(text, style), soft_wrap=True)


def say_all(lines: Iterable[str]) -> None:
    """For long listings, which styling would slow down."""
    for line in lines:
        print(_CONTROL.sub("?", line))


def say_json(content: Any) -> None:
    print(json.dumps(content, indent=1, allow_nan=False))


def field(title: str, text: str, style: str = "", wrap: bool = True) -> None:
    screen = _Console()
    if wrap and sys.stdout.isatty():
        width = max(screen.width - _TITLE_WIDTH, 40)
        lines = textwrap.wrap(text, width, break_long_words=False, break_on_hyphens=False)
        text = ("\n" + " " * _TITLE_WIDTH).join(lines)
    screen.print(_plain(title.ljust(_TITLE_WIDTH), "bold"), _plain(text, style), sep="", soft_wrap=True)


def next_command(line: str) -> None:
    field("Next", line, wrap=False)


def command(*words: object) -> str:
    """A command that can be pasted into a shell."""
    return shlex.join(map(str, words))


def table(titles: Sequence[str], rows: Iterable[Sequence[object]], left: int = 1) -> None:
    """The first `left` columns hold words, and the rest figures."""
    grid = Table(box=None, pad_edge=False, header_style="bold")
    for index, title in enumerate(titles):
        grid.add_column(_plain(title), justify="left" if index < left else "right", overflow="fold")
    for row in rows:
        grid.add_row(*map(_plain, row))
    _Console().print(grid)


def _complain(kind: str, style: str, text: str) -> None:
    _Console(stderr=True).print(_plain(f"{kind}:", style), _plain(text), soft_wrap=True)


def warn(text: str) -> None:
    _complain("warning", "bold yellow", text)


def error(text: str) -> None:
    _complain("error", "bold red", text)


@contextmanager
def progress(quiet_seconds: float = 0) -> Iterator[Callable[[str, int, int], None]]:
    """A bar on a terminal. In a log, a line for each stage and every few seconds, after `quiet_seconds`."""
    if not sys.stderr.isatty():
        yield _Log(quiet_seconds).report
        return
    from rich.progress import BarColumn, Progress, TaskProgressColumn, TextColumn, TimeElapsedColumn

    columns = (
        TextColumn("{task.description}", markup=False),
        BarColumn(),
        TaskProgressColumn(),
        TimeElapsedColumn(),
    )
    with Progress(
        *columns, console=_Console(stderr=True), transient=True, redirect_stdout=sys.stdout.isatty()
    ) as bar:
        task = bar.add_task("", total=None, visible=False)

        def report(stage: str, done: int, total: int) -> None:
            bar.tasks[0].total = total if total > 1 else None  # a pulse, where there is nothing to count
            bar.update(task, description=_plain(stage).plain, completed=done, visible=True)

        yield report


class _Log:
    def __init__(self, quiet_seconds: float) -> None:
        self._started = self._printed = time.monotonic()
        self._quiet_seconds = quiet_seconds
        self._stages: set[str] = set()

    def report(self, stage: str, done: int, total: int) -> None:
        now = time.monotonic()
        is_due = stage not in self._stages or now - self._printed > _LOG_INTERVAL_SECONDS
        if is_due and now - self._started >= self._quiet_seconds:
            share = f" {done / total:.0%}" if stage in self._stages and total > 1 else ""
            print(f"[{now - self._started:4.0f} s] {_plain(stage).plain}{share}", file=sys.stderr, flush=True)
            self._stages.add(stage)
            self._printed = now
