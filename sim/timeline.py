"""When each instruction ran, as a trace that ui.perfetto.dev and chrome://tracing open."""

import itertools
import json
from collections.abc import Iterator
from pathlib import Path

import numpy as np

from qcompile.compiler import isa
from qcompile.compiler.disassemble import describe
from qcompile.compiler.encoding import decode
from qcompile.compiler.program import Program, Segment


def write_timeline(path: Path, program: Program, activity: np.ndarray) -> None:
    """`activity` is that of `RtlDevice`. Only the first batch is written, since the others are like it."""
    with path.open("w", encoding="utf-8") as file:
        json.dump({"displayTimeUnit": "ns", "traceEvents": list(_events(program, activity))}, file)


def _events(program: Program, activity: np.ndarray) -> Iterator[dict]:
    lanes, clock_mhz = program.target.lanes, program.target.clock_mhz
    segments = [step for step in program.steps if isinstance(step, Segment)]
    codes = (program.code[segment.offset : segment.offset + segment.size_bytes] for segment in segments)
    instructions = list(itertools.chain.from_iterable(decode(code, lanes) for code in codes))
    cycles, running = activity.T
    yield {"ph": "M", "pid": 0, "name": "process_name", "args": {"name": f"{program.name} (simulated)"}}
    for engine in isa.Engine:
        track = {"pid": 0, "tid": engine + 1}
        yield {"ph": "M", "name": "thread_name", "args": {"name": engine.name.lower()}, **track}
        edges = cycles[np.flatnonzero(np.diff(running >> engine & 1, prepend=0))] - cycles[:1]
        own = (op for op in instructions if engine == op.ENGINE)
        for op, (start, end) in zip(own, edges.reshape(-1, 2).tolist(), strict=False):
            yield {
                "ph": "X",
                "name": program.layers[op.profile_slot] if isinstance(op, isa.Conv) else type(op).__name__,
                "ts": start / clock_mhz,
                "dur": (end - start) / clock_mhz,
                "args": {"cycles": end - start, "instruction": describe(op, lanes)},
                **track,
            }
