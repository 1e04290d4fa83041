"""Places blocks with known lifetimes in one address space: feature memory, or the scratch region."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace


@dataclass(frozen=True)
class Request:
    size: int
    life: range
    wish: range  # a longer life, which would let its loads start early or its stores end late


def allocate(requests: Sequence[Request], capacity: int) -> list[int] | None:
    """An address for each request, or None if no order of placing them fits."""
    orders = (
        lambda n: -requests[n].size,
        lambda n: (-len(requests[n].life), -requests[n].size),
        lambda n: -requests[n].size * len(requests[n].life),
        lambda n: (requests[n].life.start, -requests[n].size),
    )
    wishes = [replace(request, life=request.wish) for request in requests]
    for wanted in (wishes, requests):
        for key in orders:
            space = _Space(capacity)
            if all(space.place(n, wanted[n]) for n in sorted(range(len(requests)), key=key)):
                for n, wish in enumerate(wishes):
                    if wish != wanted[n]:
                        space.remove(n)
                        _ = space.place(n, wish) or space.place(n, requests[n])
                return [space.placed[n][0] for n in range(len(requests))]
    return None


class _Space:
    def __init__(self, capacity: int) -> None:
        self.capacity = capacity
        self.placed: dict[int, tuple[int, Request]] = {}
        self._alive: dict[int, set[int]] = {}  # by time

    def place(self, number: int, request: Request) -> bool:
        address = next((gap.start for gap in self._gaps(request.life) if len(gap) >= request.size), None)
        if address is None:
            return False
        self.placed[number] = address, request
        for time in request.life:
            self._alive.setdefault(time, set()).add(number)
        return True

    def remove(self, number: int) -> None:
        for time in self.placed.pop(number)[1].life:
            self._alive[time].remove(number)

    def _gaps(self, life: range) -> Iterator[range]:
        others = set().union(*(self._alive.get(time, ()) for time in life))
        free = 0
        for address, size in sorted((self.placed[n][0], self.placed[n][1].size) for n in others):
            yield range(free, address)
            free = max(free, address + size)
        yield range(free, self.capacity)
