"""What the two fault injectors share: the command line, and a run of the tests for each mutant."""

import argparse
import multiprocessing
import os
import sys
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial

import pytest

LIMIT_SECONDS = 900


@dataclass(frozen=True)
class Mutant:
    """The text from `start` to `end` of a file is changed from `before` to `after`."""

    file: str
    line: int
    start: int
    end: int
    before: str
    after: str

    def __str__(self) -> str:
        return " ".join(f"{self.file}:{self.line}: `{self.before}` as `{self.after}`".split())


def parse_arguments(description: str | None, count: int) -> argparse.Namespace:
    parser = argparse.ArgumentParser(
        description=description, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("--mutants", type=int, default=count)
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--only", type=int, nargs="+", metavar="NUMBER", help="try just these of the sample")
    return parser.parse_args()


def _fail(tests: Sequence[str], inject: Callable[[], None]) -> bool:
    """Whether the tests fail, crash or hang in a copy of this process in which `inject` has run."""

    def run() -> None:
        with open(os.devnull, "w") as nowhere:
            os.dup2(nowhere.fileno(), 1)
            os.dup2(nowhere.fileno(), 2)
        inject()
        sys.exit(pytest.main(["-x", "--tb=no", "-p", "no:cacheprovider", *tests]))

    child = multiprocessing.get_context("fork").Process(target=run)
    child.start()
    child.join(LIMIT_SECONDS)
    child.kill()
    child.join()
    return child.exitcode != 0


def try_all(
    tests: Sequence[str], mutants: Sequence[Mutant], only: Sequence[int] | None, inject: Callable[[int], None]
) -> int:
    """Returns the exit status. `inject` is given a mutant's number."""
    if _fail(tests, lambda: None):
        print("the tests fail with no mutant:", *tests)
        return 1
    print("the tests pass with no mutant", flush=True)
    numbers, total = only or range(len(mutants)), 0
    for number in numbers:
        caught = _fail(tests, partial(inject, number))
        total += caught
        print(f"{number:3} {'caught  ' if caught else 'SURVIVED'} {mutants[number]}", flush=True)
    print(f"{total} of {len(numbers)} mutants are caught")
    return 0
