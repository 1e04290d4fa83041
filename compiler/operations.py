"""Instructions with the places that they read and write, and the one pass that turns those into tokens."""

from bisect import bisect_right
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, replace

from qcompile.compiler.isa import Engine, Instruction, Region

# Everything that an instruction can touch has a number: feature words first, then tables, then DDR bytes.
_SPACE = 1 << 40


def table_place(slot: int) -> range:
    return range(_SPACE + slot, _SPACE + slot + 1)


def ddr_place(region: Region, start: int, stop: int) -> range:
    return range((2 + region) * _SPACE + start, (2 + region) * _SPACE + stop)


@dataclass(frozen=True, slots=True)
class WeightRows:
    offset: int
    rows: int


@dataclass(frozen=True, slots=True)
class Operation:
    """`reads` and `writes` may name more places than the instruction touches, but never fewer."""

    instruction: Instruction
    layer: str  # to which its cost is charged
    reads: Sequence[range] = ()
    writes: Sequence[range] = ()
    weights: WeightRows | None = None  # what a `Conv` needs in the queue
    fetches_weights: bool = True  # unless an earlier `Conv` left them there


def with_tokens(operations: Iterable[Operation]) -> Iterator[Operation]:
    """Makes each instruction wait for the earlier ones of other engines that it conflicts with."""
    history = _History()
    issued = [0] * len(Engine)
    for operation in operations:
        engine = operation.instruction.ENGINE
        issued[engine] += 1
        after = [0] * len(Engine)
        for place in filter(None, operation.reads):
            history.read(place, engine, issued[engine], after)
        for place in filter(None, operation.writes):
            history.write(place, engine, issued[engine], after)
        after[engine] = 0  # an engine keeps its own order
        if any(after):
            waits = {f"after_{each.name.lower()}": after[each] for each in Engine if after[each]}
            operation = replace(operation, instruction=replace(operation.instruction, **waits))
        yield operation


class _History:
    """For each stretch of places: its last writer, and each engine's last use of it since then."""

    def __init__(self) -> None:
        self._starts = [0]
        self._writers = [(Engine.WEIGHTS, 0)]
        self._users = [[0] * len(Engine)]

    def read(self, place: range, engine: Engine, number: int, after: list[int]) -> None:
        for stretch in range(self._cut(place.start), self._cut(place.stop)):
            writer, written = self._writers[stretch]
            after[writer] = max(after[writer], written)
            self._users[stretch][engine] = number

    def write(self, place: range, engine: Engine, number: int, after: list[int]) -> None:
        stretches = slice(self._cut(place.start), self._cut(place.stop))
        after[:] = map(max, after, *self._users[stretches], strict=True)
        self._starts[stretches] = [place.start]
        self._writers[stretches] = [(engine, number)]
        self._users[stretches] = [[number if each == engine else 0 for each in Engine]]

    def _cut(self, place: int) -> int:
        """The stretch that starts at `place`, made if need be."""
        stretch = bisect_right(self._starts, place) - 1
        if self._starts[stretch] == place:
            return stretch
        self._starts.insert(stretch + 1, place)
        self._writers.insert(stretch + 1, self._writers[stretch])
        self._users.insert(stretch + 1, list(self._users[stretch]))
        return stretch + 1
