"""The instructions that move data: all but `Conv`."""

import numpy as np

from qcompile.compiler import isa
from qcompile.compiler.isa import ROW_BYTES, WORD_BYTES, Region
from qcompile.sim.device import SimulationError
from qcompile.sim.emulator.state import State, Turn


def load_weights(state: State, turn: Turn, op: isa.Weights) -> None:
    _require_multiple(op, ROW_BYTES, "offset")
    rows = state.ddr.span(Region.WEIGHTS, op.offset, op.rows * ROW_BYTES)
    state.weights.append(rows.reshape(op.rows, ROW_BYTES), turn)


def load_table(state: State, turn: Turn, op: isa.LoadTable) -> None:
    _require_multiple(op, WORD_BYTES, "offset")
    pairs = state.ddr.span(Region.WEIGHTS, op.offset, isa.TABLE_BYTES)
    state.table_ledger.write(turn, np.array([op.slot]))
    state.tables[op.slot] = pairs.view("<i2").reshape(-1, 2)


def load(state: State, turn: Turn, op: isa.Load) -> None:
    _require_multiple(op, WORD_BYTES, "offset", "row_bytes", "block_bytes")
    lines = state.ddr.read_lines(turn, op.region, _line_offsets(op), op.line_words * WORD_BYTES)
    _write_words(state, turn, op, lines)


def store(state: State, turn: Turn, op: isa.Store) -> None:
    _require_multiple(op, WORD_BYTES, "offset", "row_bytes", "block_bytes")
    cells = _cells(state, op)
    state.features.ledger.read(turn, cells)
    lines = state.features.words.take(cells, axis=0).reshape(op.rows * op.blocks, -1)
    state.ddr.write_lines(turn, op.region, _line_offsets(op), lines)


def load_pixels(state: State, turn: Turn, op: isa.LoadPixels) -> None:
    if op.pixels:
        lines = state.ddr.read_lines(turn, op.region, _line_offsets(op), op.line_bytes)
    else:
        lines = np.empty(0, np.uint8)
    write_pixels(state, turn, op, lines.reshape(op.rows * op.blocks, op.pixels, op.channels))


def write_pixels(state: State, turn: Turn, op: isa.LoadPixels, pixels: np.ndarray) -> None:
    """Pads lines of pixels, shaped (lines, pixels, channels), and cuts them into words."""
    taken = op.first + op.every * np.arange(op.line_words)
    if op.pixels and taken[-1] < op.lead + op.pixels:
        raise SimulationError(f"leaves {op.lead + op.pixels - taken[-1]} pixels of each line unused")
    if op.edge and not op.pixels:
        raise SimulationError("repeats the edge of a line that has no pixels")
    stream = np.empty((len(pixels), taken[-1], op.channels), np.uint8)
    if op.edge:
        stream[:, : op.lead], stream[:, op.lead :] = pixels[:, :1], pixels[:, -1:]
    else:
        stream[:] = list(op.pad.to_bytes(4, "little")[: op.channels])
    stream[:, op.lead : op.lead + op.pixels] = pixels
    stream_bytes = np.pad(stream.reshape(len(pixels), -1), ((0, 0), (WORD_BYTES, 0)))
    runs = np.lib.stride_tricks.sliding_window_view(stream_bytes, WORD_BYTES, axis=1)
    _write_words(state, turn, op, runs[:, taken * op.channels])


def _line_offsets(op: isa.Transfer) -> np.ndarray:
    rows, blocks = np.arange(op.rows)[:, None], np.arange(op.blocks)
    return (op.offset + rows * op.row_bytes + blocks * op.block_bytes).ravel()


def _cells(state: State, op: isa.Transfer) -> np.ndarray:
    rows, blocks = np.arange(op.rows)[:, None, None], np.arange(op.blocks)[:, None]
    addresses = op.start + rows * op.row_step + blocks * op.block_step + np.arange(op.line_words)
    return state.features.cells(op.base, op.ring, addresses.ravel())


def _write_words(state: State, turn: Turn, op: isa.Transfer, data: np.ndarray) -> None:
    cells = _cells(state, op)
    state.features.ledger.write(turn, cells)
    state.features.words[cells] = data.reshape(-1, WORD_BYTES)


def _require_multiple(op: isa.Instruction, unit: int, *fields: str) -> None:
    for name in fields:
        if getattr(op, name) % unit:
            raise SimulationError(f"has {name} = {getattr(op, name)}, which is not a multiple of {unit}")
