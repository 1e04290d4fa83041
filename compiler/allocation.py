"""Places blocks with known lifetimes in one address space: feature memory, or the scratch region."""

from collections import defaultdict
from collections.abc import Callable, Hashable, Iterator, Mapping
from dataclasses import dataclass


@dataclass(frozen=True)
class Request:
    size: int
    life: range
    wish: range  # a longer life, which would let its loads start early or its stores end late

    def until(self, later: Request) -> Request:
        wish = range(min(self.wish.start, later.wish.start), max(self.wish.stop, later.wish.stop))
        return Request(self.size, range(self.life.start, later.life.stop), wish)


_ORDERS: tuple[Callable[[Request], tuple[int, ...]], ...] = (
    lambda request: (-request.size,),
    lambda request: (-len(request.life), -request.size),
    lambda request: (-request.size * len(request.life),),
    lambda request: (request.life.start, -request.size),
)


def allocate[Key: Hashable](requests: Mapping[Key, Request], capacity: int) -> dict[Key, int] | None:
    """An address for each request, or None if no order of placing them fits."""
    for generous in (True, False):
        for order in _ORDERS:
            space = _Space(capacity)
            queue = sorted(requests.items(), key=lambda item: order(item[1]))
            if not all(
                space.place(key, each.size, each.wish if generous else each.life) for key, each in queue
            ):
                continue
            for key, each in queue:
                if not generous and each.wish != each.life:
                    space.remove(key)
                    if not space.place(key, each.size, each.wish):
                        space.place(key, each.size, each.life)
            return {key: space.blocks[key][0].start for key in requests}
    return None


class _Space:
    def __init__(self, capacity: int) -> None:
        self.capacity = capacity
        self.blocks: dict[Hashable, tuple[range, range]] = {}  # addresses and life
        self._alive: dict[int, set[range]] = defaultdict(set)  # addresses, by time

    def place(self, key: Hashable, size: int, life: range) -> bool:
        """Takes the lowest gap that is large enough."""
        gap = next((gap for gap in self._gaps(life) if len(gap) >= size), None)
        if gap is None:
            return False
        self.blocks[key] = gap[:size], life
        for time in life:
            self._alive[time].add(gap[:size])
        return True

    def remove(self, key: Hashable) -> None:
        addresses, life = self.blocks.pop(key)
        for time in life:
            self._alive[time].remove(addresses)

    def _gaps(self, life: range) -> Iterator[range]:
        free = 0
        for start, stop in sorted({(each.start, each.stop) for time in life for each in self._alive[time]}):
            yield range(free, start)
            free = max(free, stop)
        yield range(free, self.capacity)
