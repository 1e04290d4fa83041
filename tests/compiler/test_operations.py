from hypothesis import given
from hypothesis import strategies as st

from qcompile.compiler.isa import Conv, Load, Store
from qcompile.compiler.operations import Operation, with_tokens

TOKENS = {Load: "after_load", Conv: "after_compute", Store: "after_store"}
places = st.lists(st.builds(range, st.integers(0, 12), st.integers(0, 12)), max_size=2)
operations = st.builds(Operation, st.sampled_from([kind() for kind in TOKENS]), st.just(""), places, places)


def words(ranges):
    return {word for each in ranges for word in each}


def conflict(earlier, later):
    return words(earlier.writes) & words([*later.reads, *later.writes]) or words(earlier.reads) & words(
        later.writes
    )


@given(st.lists(operations, max_size=14))
def test_tokens_order_every_conflict_and_wait_for_nothing_else(program):
    finished_before = []  # for each instruction, those that are sure to have finished when it starts
    for n, operation in enumerate(with_tokens(program)):
        direct = set()
        for kind, token in TOKENS.items():
            earlier = [m for m in range(n) if type(program[m].instruction) is kind]
            count = getattr(operation.instruction, token)
            assert not count or conflict(program[earlier[count - 1]], operation)
            direct.update(earlier if type(operation.instruction) is kind else earlier[:count])
        finished_before.append(direct.union(*(finished_before[m] for m in direct)))
        assert all(m in finished_before[n] for m in range(n) if conflict(program[m], operation))
