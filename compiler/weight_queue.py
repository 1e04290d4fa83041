"""Feeds the weight queue: what each `Conv` skips, keeps and drops, and the `Weights` that fill it."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace

from qcompile.compiler.isa import ROW_BYTES, Conv, Weights
from qcompile.compiler.operations import Operation, WeightRows

_MOST_ROWS = 1 << 24


def with_weights(operations: Sequence[Operation], hold_all: bool, queue_rows: int) -> Iterator[Operation]:
    """Rows stay for the next `Conv` if it wants the same ones, and with `hold_all` until their last use."""
    uses = [operation.weights for operation in operations if operation.weights]
    last_use = {weights: n for n, weights in enumerate(uses)}
    queue: dict[WeightRows, bool] = {}  # oldest first: whether the rows will be read again
    n = 0
    for operation in operations:
        weights, conv = operation.weights, operation.instruction
        if weights is None or not isinstance(conv, Conv):
            yield operation
            continue
        if weights not in queue:
            yield Operation(Weights(offset=weights.offset, rows=weights.rows), operation.layer)
        else:
            operation = replace(operation, fetches_weights=False)
        next_in_line = uses[n + 1 : n + 2] == [weights] and weights.rows <= queue_rows
        queue[weights] = last_use[weights] > n if hold_all else next_in_line
        n += 1

        held = list(queue)
        skip = sum(each.rows for each in held[: held.index(weights)])
        if skip or queue[weights]:
            yield replace(operation, instruction=replace(conv, stream=0, weight_skip=skip))
            continue
        del queue[weights]
        drop = 0
        for each in held[1:]:
            if queue[each]:
                break
            drop += each.rows
            del queue[each]
        yield replace(operation, instruction=replace(conv, weight_drop=drop)) if drop else operation


def prefetched(operations: Iterable[Operation]) -> list[Operation]:
    """Joins `Weights` that follow on in DDR, and moves each to where the one before it was first needed.

    The engine then always has its next instruction, and runs as far ahead as the queue allows.
    """
    others: list[Operation] = []
    fetches: list[tuple[int, Operation]] = []
    needed_at = 0
    for operation in operations:
        new = operation.instruction
        if not isinstance(new, Weights):
            others.append(operation)
            continue
        if fetches and (joined := _joined(fetches[-1][1], new)):
            fetches[-1] = fetches[-1][0], joined
        else:
            fetches.append((needed_at, operation))
            needed_at = len(others)

    result, taken = [], 0
    for position, fetch in fetches:
        result += [*others[taken:position], fetch]
        taken = position
    return result + others[taken:]


def _joined(operation: Operation, new: Weights) -> Operation | None:
    old = operation.instruction
    assert isinstance(old, Weights)
    if old.offset + old.rows * ROW_BYTES != new.offset or old.rows + new.rows > _MOST_ROWS:
        return None
    return replace(operation, instruction=replace(old, rows=old.rows + new.rows))
