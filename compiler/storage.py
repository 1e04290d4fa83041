"""Which stored channel holds each channel of a tensor, so that concats and slices need not move data."""

from dataclasses import dataclass

import numpy as np

from qcompile.compiler.layers import BLOCK, Map, Span, ceil_div


@dataclass(frozen=True, eq=False)
class View:
    """Channel `c` of a tensor is channel `positions[c]` of `map`."""

    map: Map
    positions: np.ndarray

    def span(self) -> tuple[Span, np.ndarray]:
        """The blocks that it touches, and its positions counted from the first of them."""
        start, last = int(self.positions.min()) // BLOCK, int(self.positions.max()) // BLOCK
        return Span(self.map, start, last + 1 - start), self.positions - start * BLOCK


class Storage:
    """Creates maps, and joins them end to end when a concat asks for it."""

    def __init__(self) -> None:
        self._channels: dict[Map, int] = {}  # in use, which leaves out each member's spare ones
        self._joined: dict[Map, tuple[Map, int]] = {}  # to the larger map, and the first block in it
        self._pinned: set[Map] = set()

    def create(self, map: Map, channels: int) -> View:
        assert map.blocks == ceil_div(channels, BLOCK)
        self._channels[map] = channels
        return View(map, np.arange(channels))

    def pin(self, map: Map) -> None:
        """Keeps a map apart from others, because its layout in DDR is known outside the overlay."""
        self._pinned.add(map)

    def current(self, view: View) -> View:
        map, block = self._find(view.map)
        return View(map, view.positions + block * BLOCK)

    def final(self, span: Span) -> Span:
        map, block = self._find(span.map)
        return Span(map, span.start + block, span.blocks)

    def is_whole(self, view: View) -> bool:
        return np.array_equal(view.positions, np.arange(self._channels[view.map]))

    def can_join(self, map: Map, positions: np.ndarray) -> bool:
        """Joining a map of which a concat takes only some channels would keep the rest alive for nothing."""
        return map not in self._pinned and len(np.unique(positions)) == self._channels[map]

    def join(self, name: str, members: list[Map]) -> None:
        like = members[0]
        whole = Map(name, sum(member.blocks for member in members), like.height, like.width, like.dtype)
        self._channels[whole] = sum(self._channels[member] for member in members)
        block = 0
        for member in members:
            self._joined[member] = whole, block
            block += member.blocks

    def _find(self, map: Map) -> tuple[Map, int]:
        block = 0
        while map in self._joined:
            map, start = self._joined[map]
            block += start
        return map, block
