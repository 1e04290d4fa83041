"""Turns views into maps and arrays: on the overlay where its nodes can move the values, else on the ARM."""

import math
from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace

import numpy as np

from qcompile.quantizer import host, limits
from qcompile.quantizer.graph import Channels, DepthToSpace, MaxPool, Pair, ToArray, ToMap, Window
from qcompile.quantizer.importer.draft import Draft, Value
from qcompile.quantizer.importer.views import HOLE, Irregular, View

MAX_BLOCK = 32  # a larger depth-to-space step is a reshape of a vector, which the ARM does faster
MAX_ONE_HOT_WEIGHTS = 1 << 22


@dataclass(frozen=True)
class _Selection:
    """Channels, rows and columns picked independently (-1 gives zeros), then a depth-to-space step."""

    channels: np.ndarray
    rows: np.ndarray
    columns: np.ndarray
    block: Pair = (1, 1)


@dataclass(frozen=True)
class _SpaceToDepth:
    """Output channel `k` samples channel `taps[0, k]`, from row `taps[1, k]` and column `taps[2, k]` on."""

    taps: np.ndarray
    window: Window
    size: Pair


def _lines(draft: Draft, view: View) -> list[np.ndarray]:
    """The (channel, row, column) of the elements along each axis, through the first; -1 for padding."""
    lines = []
    for steps in view.steps:
        holes = steps == HOLE
        found = np.unravel_index(view.offset + np.where(holes, 0, steps), draft.base_shape(view))
        lines.append(np.where(holes, -1, found))
    return lines


def _is_fixed(coordinates: np.ndarray) -> bool:
    present = coordinates[coordinates >= 0]
    return bool((present == present[0]).all())


def _blocks(channels: np.ndarray, positions: np.ndarray) -> tuple[np.ndarray, np.ndarray] | None:
    """Splits an axis that steps through channels within each position into (channel steps, positions)."""
    if _is_fixed(channels):
        return np.zeros(1, int), positions
    block = int((positions == positions[0]).sum())
    if block > MAX_BLOCK or len(positions) % block or channels.min() < 0:
        return None
    channels, positions = channels.reshape(-1, block), positions.reshape(-1, block)
    if (channels != channels[0]).any() or (positions != positions[:, :1]).any():
        return None
    return channels[0] - channels[0, 0], positions[:, 0]


def _plan_selection(depth: np.ndarray, down: np.ndarray, across: np.ndarray) -> _Selection | None:
    if not all(map(_is_fixed, (depth[1], depth[2], down[2], across[1]))):
        return None
    rows, columns = _blocks(down[0], down[1]), _blocks(across[0], across[2])
    if rows is None or columns is None:
        return None
    channels = np.where(depth[0] < 0, -1, np.add.outer(np.add.outer(rows[0], columns[0]), depth[0]))
    return _Selection(channels.ravel(), rows[1], columns[1], (len(rows[0]), len(columns[0])))


def _stride(positions: np.ndarray) -> int | None:
    gaps = set(np.diff(positions).tolist()) or {1}
    return gaps.pop() if len(gaps) == 1 and min(gaps) > 0 and positions[0] >= 0 else None


def _plan_space_to_depth(
    channels: int, depth: np.ndarray, down: np.ndarray, across: np.ndarray
) -> _SpaceToDepth | None:
    row_stride, column_stride = _stride(down[1]), _stride(across[2])
    if not (row_stride and column_stride and all(map(_is_fixed, (down[0], down[2], across[0], across[1])))):
        return None
    kernel = int(depth[1].max()) + 1, int(depth[2].max()) + 1
    if depth.min() < 0 or depth.shape[1] * channels * math.prod(kernel) > MAX_ONE_HOT_WEIGHTS:
        return None
    return _SpaceToDepth(depth, Window(kernel, (row_stride, column_stride)), (down.shape[1], across.shape[1]))


def strip_padding(view: View) -> tuple[View, tuple[int, int, int, int]]:
    """A (channels, height, width) view without the padding around it, and that padding's widths."""
    before, after = [], []
    for axis in (1, 2):
        present = np.flatnonzero(view.steps[axis] != HOLE)
        before.append(int(present[0]))
        after.append(view.shape[axis] - 1 - int(present[-1]))
        view = view.take(axis, np.arange(present[0], present[-1] + 1))
    return view, (before[0], before[1], after[0], after[1])


def _plan(draft: Draft, view: View) -> _Selection | _SpaceToDepth | None:
    """How the overlay makes a map of a (channels, height, width) view, leaving aside padding around it."""
    view, _ = strip_padding(view)
    if not draft.is_map(view) or view.fill:
        return None
    lines = _lines(draft, view)
    if selection := _plan_selection(*lines):
        return selection
    channels, height, width = draft.base_shape(view)
    plan = _plan_space_to_depth(channels, *lines)
    if plan and all(np.greater_equal(plan.window.output_size(height, width), plan.size)):
        return plan
    return None


def pick_channels(draft: Draft, bases: Sequence[str], index: np.ndarray) -> str:
    """A `Channels` node that names each map once, and only those that it reads."""
    counts = [draft.maps[base][0] for base in bases]
    owners = np.repeat(np.arange(len(bases)), counts)
    used = list(dict.fromkeys(bases[owner] for owner in np.unique(owners[index[index >= 0]])))
    starts = dict(zip(used, np.cumsum([0] + [draft.maps[base][0] for base in used]), strict=False))
    renumbered = np.concatenate([starts.get(b, 0) + np.arange(n) for b, n in zip(bases, counts, strict=True)])
    index = np.where(index < 0, -1, renumbered[index])
    channels, height, width = draft.maps[used[0]]
    if len(used) == 1 and np.array_equal(index, np.arange(channels)):
        return used[0]
    return draft.add_map(Channels, used, (len(index), height, width), index=index)


def join_bases(draft: Draft, view: View) -> str:
    return pick_channels(draft, view.bases, np.arange(draft.base_shape(view)[0]))


def _pick_pixels(draft: Draft, source: str, rows: np.ndarray, columns: np.ndarray) -> str:
    window = Window(stride=(_stride(rows) or 1, _stride(columns) or 1))
    _, height, width = draft.maps[source]
    every_nth = np.arange(0, height, window.stride[0]), np.arange(0, width, window.stride[1])
    if window.stride != (1, 1) and all(map(np.array_equal, (rows, columns), every_nth, strict=True)):
        return draft.add_windowed(MaxPool, source, window)  # one pass, where resampling takes two
    for axis, picks in enumerate((rows, columns)):
        source = draft.add_resample(source, axis, picks[:, None], (picks >= 0)[:, None].astype(float))
    return source


def _select(draft: Draft, view: View, plan: _Selection) -> str:
    if len(view.bases) == 1 and len(plan.channels) > draft.base_shape(view)[0]:
        result = _pick_pixels(draft, view.bases[0], plan.rows, plan.columns)
        result = pick_channels(draft, [result], plan.channels)
    else:
        result = _pick_pixels(draft, pick_channels(draft, view.bases, plan.channels), plan.rows, plan.columns)
    if plan.block == (1, 1):
        return result
    return draft.add_map(DepthToSpace, [result], view.shape, block=plan.block)


def _space_to_depth(draft: Draft, view: View, plan: _SpaceToDepth) -> str:
    weight = np.zeros((view.shape[0], draft.base_shape(view)[0], *plan.window.kernel))
    weight[np.arange(len(weight)), *plan.taps] = 1
    result = draft.add_conv(join_bases(draft, view), weight, None, plan.window)
    return _pick_pixels(draft, result, np.arange(plan.size[0]), np.arange(plan.size[1]))


def _remembered(draft: Draft, key: tuple, make: Callable[[], str]) -> str:
    if key not in draft.stored:
        draft.stored[key] = make()
    return draft.stored[key]


def _make_map(draft: Draft, view: View) -> str:
    if math.isfinite(view.fill):
        inner, pads = strip_padding(view)
        if any(pads):
            return draft.add_pad(to_map(draft, inner), pads, view.fill)
        match _plan(draft, view):
            case _Selection() as selection:
                return _select(draft, view, selection)
            case _SpaceToDepth() as space_to_depth:
                return _space_to_depth(draft, view, space_to_depth)
    interleaved = view.move_axis(0, 2)
    if _is_stored_whole(draft, interleaved) and not _is_stored_whole(draft, view):
        return draft.add_map(ToMap, [to_array(draft, interleaved)], view.shape, order="hwc")
    return draft.add_map(ToMap, [to_array(draft, view)], view.shape)


def to_map(draft: Draft, value: Value) -> str:
    """The map that holds a (channels, height, width) value."""
    if isinstance(value, np.ndarray):
        return draft.add_constant(value, as_map=True)
    return _remembered(draft, ("map", value.key), lambda: _make_map(draft, value))


def _is_stored_whole(draft: Draft, view: View) -> bool:
    return len(view.bases) == 1 and view.is_whole(draft.base_size(view))


def _read_maps(draft: Draft, view: View) -> str:
    """An array of all the values of a view's maps."""
    if len(view.bases) == 1:
        return draft.add_array(ToArray, view.bases, (1, *draft.base_shape(view)))
    parts = [to_array(draft, View.of(base, draft.maps[base])) for base in view.bases]
    step = host.Concat(1, tuple(math.prod(draft.arrays[part]) for part in parts))
    return draft.add_host(step, parts, (1, *draft.base_shape(view))).bases[0]


def _make_array(draft: Draft, view: View) -> str:
    size, loops = draft.base_size(view), view.loops()
    source = view.bases[0]
    if draft.is_map(view):
        channels, height, width = draft.base_shape(view)
        interleaved = View.of(source, (channels, height * width)).transpose((1, 0)).loops()
        if len(view.bases) == 1 and view.offset == 0 and loops == interleaved and not view.is_whole(size):
            return draft.add_array(ToArray, [source], view.shape, order="hwc")
        source = _remembered(draft, ("all", view.bases), lambda: _read_maps(draft, view))
    if view.is_whole(size):
        return source
    if loops is not None and len(loops) <= host.MAX_RANK:
        counts, strides = zip(*(loops or [(1, 0)]), strict=True)
        return draft.add_host(host.Copy(size, view.offset, counts, strides), [source], view.shape).bases[0]
    limits.ARM_INDEX.require(size <= host.MAX_INDEX, f"it picks from {size:,} values")
    positions = np.maximum(view.positions(), -1)
    step = host.Gather(1, size, 1, view.size)
    result = draft.add_host(step, [source, draft.add_constant(positions)], view.shape).bases[0]
    if view.fill:
        padding = draft.add_constant(np.where(positions < 0, view.fill, 0))
        add = host.Binary("add", (view.size,), (view.size,))
        result = draft.add_host(add, [result, padding], view.shape).bases[0]
    return result


def to_array(draft: Draft, value: Value) -> str:
    """An array that holds the value's elements in row-major order."""
    if isinstance(value, np.ndarray):
        return draft.add_constant(value)
    return _remembered(draft, ("array", value.key), lambda: _make_array(draft, value))


def moved[T](draft: Draft, view: View, change: Callable[[View], T]) -> T:
    """`change(view)`, on a fresh copy of the view's elements where one view cannot say both."""
    try:
        return change(view)
    except Irregular:
        with suppress(Irregular):
            return change(stored(draft, view))
        return change(View.of(to_array(draft, view), view.shape))


def reshape(draft: Draft, value: Value, shape: Sequence[int]) -> Value:
    if isinstance(value, np.ndarray):
        return value.reshape(shape)
    return moved(draft, value, lambda view: view.reshape(shape))


@dataclass(frozen=True)
class Layout:
    """How a tensor of one frame, with up to two spatial axes, lies on a map. One spatial axis is a row."""

    rank: int
    channels_last: bool = False

    @property
    def channel_axis(self) -> int:
        return self.rank - 1 if self.channels_last else 1

    @property
    def spatial_axes(self) -> dict[int, int]:
        """The map's axis (0 down, 1 across) for each spatial axis of the tensor."""
        axes = [axis for axis in range(1, self.rank) if axis != self.channel_axis]
        return dict(zip(axes, (0, 1)[2 - len(axes) :], strict=True))

    def planes(self, view: View) -> View:
        """The tensor as (channels, height, width)."""
        view = view.move_axis(self.channel_axis, 1)
        return view.reshape((view.shape[1], *(1, 1, *view.shape[2:])[-2:]))

    def tensor(self, draft: Draft, name: str) -> View:
        """The inverse of `planes`, for a whole map."""
        channels, *size = draft.maps[name]
        return View.of(name, (1, channels, *size[4 - self.rank :])).move_axis(1, self.channel_axis)


def layouts(shape: Sequence[int]) -> list[Layout]:
    if not 2 <= len(shape) <= 4 or shape[0] != 1:
        return []
    return [Layout(len(shape)), Layout(len(shape), channels_last=True)]


def is_simple(draft: Draft, planes: View) -> bool:
    """Whether a (channels, height, width) view only picks channels, rows and columns of its maps."""
    plan = _plan(draft, planes)
    return isinstance(plan, _Selection) and plan.block == (1, 1)


def find_layout(draft: Draft, view: View) -> Layout | None:
    """The layout in which the overlay holds this tensor already, or can make it from maps that it holds."""
    choices = layouts(view.shape)
    for choice in choices:
        planes = choice.planes(view)
        if is_simple(draft, planes) or ("map", planes.key) in draft.stored:
            return choice
    return next((choice for choice in choices if view.ndim > 2 and _plan(draft, choice.planes(view))), None)


def placed(draft: Draft, view: View, layout: Layout) -> View:
    """The same tensor, as the whole of one map."""
    return layout.tensor(draft, to_map(draft, layout.planes(view)))


def stored(draft: Draft, view: View) -> View:
    """The same tensor as the whole of one map or, where the overlay cannot make that, of one array."""
    lying = find_layout(draft, view)
    return placed(draft, view, lying) if lying else View.of(to_array(draft, view), view.shape)


def on_one_map(draft: Draft, view: View, in_head: bool) -> View | None:
    """The same tensor as a permutation of one map, or None where it belongs on the ARM.

    A head slices a map into fields, such as sizes and scores, that want more precision than a map has.
    """
    if not draft.is_map(view) or (in_head and view.size < draft.base_size(view)):
        return None
    if len(view.bases) == 1 and view.is_permutation(draft.base_size(view)):
        return view
    layout = find_layout(draft, view)
    return placed(draft, view, layout) if layout else None


def rebased(view: View, name: str) -> View:
    """The same view of another map of the same shape."""
    return replace(view, bases=(name,))


def per_channel(draft: Draft, view: View, constant: np.ndarray) -> np.ndarray | None:
    """For a permutation of one map: a constant that broadcasts to it, as one value per channel, if it is."""
    channels, height, width = draft.base_shape(view)
    area = height * width
    if sum(int((steps % area).max()) for steps in view.steps) >= area:
        return None
    constant = constant.reshape((1,) * (view.ndim - constant.ndim) + constant.shape)
    axes = [
        steps // area if size > 1 else np.unique(steps // area)
        for steps, size in zip(view.steps, constant.shape, strict=True)
    ]
    owners, values = np.broadcast_arrays(sum(np.ix_(*axes)), constant)
    result = np.zeros(channels)
    result[owners] = values
    return result if np.array_equal(result[owners], values) else None
