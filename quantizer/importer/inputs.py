"""Decides each input's shape, whether it is an image, and its preprocessing."""

import math
from collections.abc import Sequence
from dataclasses import replace

import onnx

from qcompile.quantizer import limits
from qcompile.quantizer.errors import UserError
from qcompile.quantizer.graph import Input, Order, Pixels
from qcompile.quantizer.importer.options import Defaults, ImportOptions
from qcompile.quantizer.importer.source import OnnxModel, declared_shape

_IMAGE_CHANNELS = (1, 3, 4)


def spelled(shape: Sequence[int | None]) -> str:
    return ",".join("?" if size is None else str(size) for size in shape)


def check_shape(shape: Sequence[int]) -> None:
    if min(shape, default=1) < 1 or math.prod(shape) > limits.MAX_TENSOR_VALUES:
        raise UserError(
            f"the input shape {spelled(shape)} must have positive sizes and at most "
            f"{limits.MAX_TENSOR_VALUES:,} values"
        )


def _image_order(shape: Sequence[int]) -> Order | None:
    if len(shape) != 4:
        return None
    if shape[1] in _IMAGE_CHANNELS and not (shape[1] == 1 and shape[3] == 3):
        return "chw"
    return "hwc" if shape[3] in _IMAGE_CHANNELS else None


def _shape(value: onnx.ValueInfoProto, given: tuple[int, ...] | None) -> tuple[int, ...]:
    declared = declared_shape(value)
    if given is None:
        if declared is None or None in declared[1:]:
            stated = "no stated shape" if declared is None else f"the shape {spelled(declared)}"
            raise UserError(
                f"the input {value.name!r} has {stated}, and the overlay needs every size: "
                "give them with --input-shape, such as --input-shape 1,3,224,224"
            )
        given = tuple(size or 1 for size in declared)
    elif declared is not None and len(declared) != len(given):
        raise UserError(f"--input-shape {spelled(given)} does not fit {value.name!r}: {spelled(declared)}")
    check_shape(given)
    return given


def _per_channel(flag: str, values: Sequence[float], channels: int) -> tuple[float, ...]:
    if len(values) not in (1, channels) or not all(map(math.isfinite, values)):
        raise UserError(f"{flag} needs one finite number, or one for each of the input's {channels} channels")
    return tuple(map(float, values)) * (channels // len(values))


def _known_pixels(value: onnx.ValueInfoProto, channels: int, defaults: Defaults) -> Pixels | None:
    if value.type.tensor_type.elem_type == onnx.TensorProto.UINT8:
        return Pixels((0.0,) * channels, (1 / 255,) * channels)
    return defaults.pixels if defaults.pixels and len(defaults.pixels.mean) == channels else None


def _pixels(
    value: onnx.ValueInfoProto, shape: tuple[int, ...], options: ImportOptions, defaults: Defaults
) -> Pixels | None:
    order = _image_order(shape)
    if order is None:
        return None
    channels, size = (shape[1], shape[2:]) if order == "chw" else (shape[3], shape[1:3])
    known = _known_pixels(value, channels, defaults)
    mean, std = options.mean or (known and known.mean), options.std or (known and known.std)
    if not (mean or std) and options.raw_input:
        return None
    if not (mean and std):
        if options.need_preprocessing:
            raise UserError(
                f"the preprocessing of the input {value.name!r} ({spelled(shape)}) is not known. Give --mean "
                "and --std, which apply to pixel / 255:\n"
                "  --mean 0.485,0.456,0.406 --std 0.229,0.224,0.225   for most ImageNet models\n"
                "  --mean 0 --std 1                                   for pixels in 0..1\n"
                "  --mean 0.5 --std 0.5                               for pixels in -1..1\n"
                "  --mean 0 --std 0.00392156862745                    for pixels in 0..255\n"
                "If it is not an image, give --raw-input, and --calib float32 arrays as the model takes them."
            )
        mean, std = (0.0,), (1.0,)
    mean, std = _per_channel("--mean", mean, channels), _per_channel("--std", std, channels)
    if min(std) <= 0:
        raise UserError("--std must be positive")
    if max(mean) > 2 or min(std) > 2:
        raise UserError("--mean and --std apply to pixel / 255: divide values in pixel units by 255")
    if options.bgr and channels != 3:
        raise UserError(f"--bgr needs three channels, and the input {value.name!r} has {channels}")
    fit = options.fit or ("crop" if options.resize else known.fit if known else "crop")
    resize = options.resize
    if resize is None and fit == "crop" and known and known.resize:
        resize = round(known.resize * min(size) / min(defaults.input_shapes[0][2:]))  # the same margin
    if resize is not None and (fit != "crop" or resize < min(size)):
        raise UserError(
            f"--resize is the shorter side before a centre crop to {size[0]}x{size[1]}: it must be at least "
            f"{min(size)}, and does not go with stretching or letterboxing"
        )
    return Pixels(mean, std, options.bgr, order, fit, resize, known.interpolation if known else "bilinear")


def _batch_size(model: OnnxModel, shapes: Sequence[tuple[int, ...]]) -> int:
    """The first axis of an image, or else one that every input and output has."""
    if images := [shape for shape in shapes if _image_order(shape)]:
        return images[0][0]
    ends = [
        declared_shape(value) or [] for value in (*model.structure.graph.input, *model.structure.graph.output)
    ]
    firsts = {tuple(shape[:1]) for shape in ends}
    is_shared = all(len(shape) > 1 for shape in shapes) and len(firsts - {(None,)}) <= 1 and () not in firsts
    return shapes[0][0] if is_shared else 1


def resolve_inputs(model: OnnxModel, options: ImportOptions, defaults: Defaults) -> tuple[Input, ...]:
    values = model.structure.graph.input
    if not values:
        raise UserError("the model's outputs depend on no input: export it again")
    if options.input_shapes and len(options.input_shapes) != len(values):
        names = ", ".join(value.name for value in values)
        raise UserError(f"the model has the inputs {names}: give one --input-shape for each, in that order")
    inputs = []
    for value, given in zip(values, options.input_shapes or [None] * len(values), strict=True):
        shape = _shape(value, given)
        inputs.append(Input(value.name, shape, _pixels(value, shape, options, defaults)))
    images = [entry for entry in inputs if entry.pixels]
    if (options.mean or options.std or options.bgr) and not images:
        raise UserError(
            f"--mean, --std and --bgr are for images, and the input shape {spelled(inputs[0].source_shape)} "
            "is not that of an image with 1, 3 or 4 channels. Leave them out, and give --calib float32 arrays"
        )
    batch = _batch_size(model, [entry.source_shape for entry in inputs])
    return tuple(
        replace(entry, source_shape=(1, *entry.source_shape[1:]))
        if entry.source_shape[:1] == (batch,)
        else entry
        for entry in inputs
    )


def with_input_shapes(model: OnnxModel, inputs: Sequence[Input]) -> OnnxModel:
    """The model with its inputs' sizes written in. A batch size that the file fixes stays."""
    structure = onnx.ModelProto()
    structure.CopyFrom(model.structure)
    for value, entry in zip(structure.graph.input, inputs, strict=True):
        batch = [size for size in (declared_shape(value) or [])[:1] if size and entry.source_shape[0] == 1]
        shape = (*batch, *entry.source_shape[len(batch) :])
        value.type.CopyFrom(onnx.helper.make_tensor_type_proto(value.type.tensor_type.elem_type, shape))
    for value in structure.graph.output:
        value.ClearField("type")
    structure.graph.ClearField("value_info")
    return OnnxModel(structure, model.weights)


def stretched(inputs: Sequence[Input]) -> tuple[Input, ...]:
    return tuple(replace(x, pixels=replace(x.pixels, fit="stretch")) if x.pixels else x for x in inputs)
