from itertools import combinations

from hypothesis import given
from hypothesis import strategies as st

from qcompile.compiler.allocation import Request, allocate


def overlap(one, other):
    return one.start < other.stop and other.start < one.stop


@given(st.lists(st.tuples(st.integers(1, 30), st.integers(0, 8), st.integers(1, 4)), max_size=12))
def test_blocks_that_are_alive_together_never_overlap(blocks):
    requests = {
        n: Request(size, range(start, start + length), range(start - 1, start + length + 1))
        for n, (size, start, length) in enumerate(blocks)
    }
    addresses = allocate(requests, 64)
    if addresses is None:
        assert sum(request.size for request in requests.values()) > 64
        return
    places = {n: range(address, address + requests[n].size) for n, address in addresses.items()}
    assert all(place.start >= 0 and place.stop <= 64 for place in places.values())
    for one, other in combinations(requests, 2):
        assert not (overlap(requests[one].life, requests[other].life) and overlap(places[one], places[other]))


def test_a_wish_is_granted_only_where_there_is_room():
    requests = {"early": Request(4, range(1), range(1)), "late": Request(4, range(1, 2), range(2))}
    assert sorted(allocate(requests, 8).values()) == [0, 4]
    assert sorted(allocate(requests, 7).values()) == [0, 0]
    assert allocate(requests, 3) is None
