"""Converters for activations, arithmetic and BatchNorm."""

import math
from collections.abc import Callable, Sequence
from contextlib import suppress
from functools import reduce

import numpy as np
from onnx import TensorProto

from qcompile.quantizer import limits
from qcompile.quantizer.float_graph import Add, Clip, LeakyRelu, Multiply, NormStatistics, Pointwise
from qcompile.quantizer.importer import arm, expressions, layout
from qcompile.quantizer.importer.draft import Draft, Value
from qcompile.quantizer.importer.expressions import Expression, Term, X, call, clip, leaky, variable
from qcompile.quantizer.importer.operation import Curve, Operation, Result, converts
from qcompile.quantizer.importer.views import Irregular, View

MAX_FUSED_TERMS = 200


def _sign(x: Expression) -> Expression:
    return call("less", 0.0, x) - call("less", x, 0.0)


def _truncate(x: Expression) -> Expression:
    return call("floor", call("abs", x)) * _sign(x)


def _is_zero(x: Expression) -> Expression:
    return call("equal", x, 0.0)


def _softplus(x: Expression) -> Expression:
    return call("max", x, 0.0) + call("log", call("exp", -call("abs", x)) + 1.0)


def _elu(x: Expression, alpha: float, width: float = 1.0) -> Expression:
    return call("max", x, 0.0) + (call("exp", call("min", x, 0.0) / width) - 1.0) * alpha


def _gelu(op: Operation, x: Expression) -> Expression:
    if op.attribute("approximate", "none") == "tanh":
        return (call("tanh", (x + x * x * x * 0.044715) * math.sqrt(2 / math.pi)) + 1.0) * x * 0.5
    return (call("erf", x * math.sqrt(0.5)) + 1.0) * x * 0.5


def _clip(op: Operation, x: Expression, low: Term | None = None, high: Term | None = None) -> Expression:
    low, high = op.attribute("min", low), op.attribute("max", high)
    return clip(x, -math.inf if low is None else low, math.inf if high is None else high)


def _cast(op: Operation, x: Expression) -> Expression:
    op.without_effect("saturate", "round_mode")  # of 8-bit floats
    to = op.attribute("to")
    known = ("FLOAT", "FLOAT16", "DOUBLE", "BOOL", "INT32", "INT64", "UINT8")
    limits.CAST.require(
        TensorProto.DataType.Name(to) in known, f"it casts to {TensorProto.DataType.Name(to)}"
    )
    if to == TensorProto.BOOL:
        return 1.0 - _is_zero(x)
    return _truncate(x) if op.is_integer else x


def _mod(op: Operation, a: Expression, b: Expression) -> Expression:
    return a - (_truncate(a / b) if op.attribute("fmod", 0) else call("floor", a / b)) * b


def _power(op: Operation, a: Expression, b: Expression) -> Expression:
    if isinstance(op.inputs[1], np.ndarray) and op.inputs[1].tolist() == 2:
        return a * a
    return _truncate(call("pow", a, b)) if op.is_integer else call("pow", a, b)


def _shrink(op: Operation, x: Expression) -> Expression:
    outside = call("less", op.attribute("lambd", 0.5), call("abs", x))
    return call("mask", x - _sign(x) * op.attribute("bias", 0.0), outside)


def _is_infinite(op: Operation, x: Expression) -> Expression:
    above, below = (float(op.attribute(f"detect_{side}", 1)) for side in ("positive", "negative"))
    return call("equal", x, math.inf) * above + call("equal", x, -math.inf) * below


def _folded(name: str) -> Callable[..., Expression]:
    return lambda op, *terms: reduce(lambda a, b: call(name, a, b), terms)


def _plain(name: str) -> Callable[..., Expression]:
    return lambda op, x: call(name, x)


FORMULAS: dict[str, Callable[..., Expression]] = {
    **{name: _plain(name.lower()) for name in ("Abs", "Erf", "Exp", "Floor", "Log", "Round", "Sigmoid")},
    **{name: _plain(name.lower()) for name in ("Sin", "Sqrt", "Tanh")},
    **{name: _folded(name.lower()) for name in ("Add", "Sub", "Mul", "Max", "Min", "Less", "Equal")},
    "And": _folded("mul"),
    "Cast": _cast,
    "Ceil": lambda op, x: -call("floor", -x),
    "Celu": lambda op, x: _elu(x, op.attribute("alpha", 1.0), op.attribute("alpha", 1.0)),
    "Clip": _clip,
    "Cos": lambda op, x: call("sin", x + math.pi / 2),
    "Cosh": lambda op, x: (call("exp", x) + call("exp", -x)) * 0.5,
    "Div": lambda op, a, b: _truncate(a / b) if op.is_integer else a / b,
    "Elu": lambda op, x: _elu(x, op.attribute("alpha", 1.0)),
    "Gelu": _gelu,
    "Greater": lambda op, a, b: call("less", b, a),
    "GreaterOrEqual": lambda op, a, b: call("less", b, a) + call("equal", a, b),
    "HardSigmoid": lambda op, x: expressions.hard_sigmoid(
        x, op.attribute("alpha", 0.2), op.attribute("beta", 0.5)
    ),
    "HardSwish": lambda op, x: x * expressions.hard_sigmoid(x),
    "IsInf": _is_infinite,
    "IsNaN": lambda op, x: _is_zero(call("equal", x, x)),
    "LeakyRelu": lambda op, x: leaky(x, op.attribute("alpha", 0.01)),
    "LessOrEqual": lambda op, a, b: call("less", a, b) + call("equal", a, b),
    "Mean": lambda op, *terms: _folded("add")(op, *terms) / float(len(terms)),
    "Mish": lambda op, x: x * call("tanh", _softplus(x)),
    "Mod": _mod,
    "Neg": lambda op, x: -x,
    "Not": lambda op, x: _is_zero(x),
    "Or": _folded("max"),
    "Pow": _power,
    "PRelu": lambda op, x, slope: leaky(x, slope),
    "Reciprocal": lambda op, x: 1.0 / x,
    "Relu": lambda op, x: call("max", x, 0.0),
    "Selu": lambda op, x: _elu(x, op.attribute("alpha", 1.67326319)) * op.attribute("gamma", 1.05070102),
    "Shrink": _shrink,
    "Sign": lambda op, x: _sign(x),
    "Sinh": lambda op, x: (call("exp", x) - call("exp", -x)) * 0.5,
    "Softplus": lambda op, x: _softplus(x),
    "Softsign": lambda op, x: x / (call("abs", x) + 1.0),
    "Sum": _folded("add"),
    "Swish": lambda op, x: x * call("sigmoid", x * op.attribute("alpha", 1.0)),
    "ThresholdedRelu": lambda op, x: call("mask", x, call("less", op.attribute("alpha", 1.0), x)),
    "Where": lambda op, test, a, b: call("mask", a, test) + call("mask", b, _is_zero(test)),
    "Xor": lambda op, a, b: call("abs", a - b),
}


def _activate(draft: Draft, source: str, curve: Curve) -> str:
    shape = draft.maps[source]
    if ramp := expressions.as_ramp(curve.expression):
        source = draft.add_affine(source, ramp.scale, ramp.shift)
        if (ramp.low, ramp.high) == (-math.inf, math.inf):
            return source
        return draft.add_map(Clip, [source], shape, low=ramp.low, high=ramp.high)
    if (slope := expressions.leaky_slope(curve.expression)) is not None:
        return draft.add_map(LeakyRelu, [source], shape, slope=np.full(shape[0], slope, np.float32))
    kind = expressions.known_name(curve.expression) or curve.kind
    return draft.add_map(Pointwise, [source], shape, kind=kind, function=curve.expression)


def settle(draft: Draft, value: Result) -> Value:
    """Makes the nodes that compute a curve."""
    if not isinstance(value, Curve):
        return value
    layer, draft.layer = draft.layer, value.layer
    result: Value
    if view := layout.on_one_map(draft, value.root, value.in_head):
        result = layout.rebased(view, _activate(draft, view.bases[0], value))
    else:
        result = arm.compute(draft, value.expression, value.root)
    draft.layer = layer
    return result


def _extend_curve(draft: Draft, op: Operation, formula: Expression, shape: tuple[int, ...]) -> Result | None:
    """The result as a formula, if the inputs are numbers and functions of one and the same tensor."""
    roots: list[View] = []
    terms: list[Term | None] = []
    for value in op.inputs:
        if isinstance(value, np.ndarray):
            if value.size == 0 or (value != value.flat[0]).any():
                return None
            terms.append(float(value.flat[0]))
        elif value is None:
            terms.append(None)
        else:
            roots.append(value.root if isinstance(value, Curve) else value)
            terms.append(value.expression if isinstance(value, Curve) else X)
    if len({root.key for root in roots}) > 1 or roots[0].size != math.prod(shape):
        return None
    root, expression = roots[0].reshape(shape), formula.evaluate(terms, call)
    if not isinstance(expression, Expression):
        return None
    if expression == X:
        return root
    is_chain = any(isinstance(value, Curve) for value in op.inputs)
    curve = Curve(root, expression, "composite" if is_chain else op.type.lower(), draft.layer, op.in_head)
    return curve if expression.size < MAX_FUSED_TERMS else settle(draft, curve)


def _scale_and_shift(
    draft: Draft, op: Operation, x: View, scale: np.ndarray, shift: np.ndarray
) -> View | None:
    """`x * scale + shift` on the overlay, for constants."""
    view = layout.on_one_map(
        draft, x.broadcast(np.broadcast_shapes(x.shape, scale.shape, shift.shape)), op.in_head
    )
    if view is None or not (np.isfinite(scale).all() and np.isfinite(shift).all()):
        return None
    result = view.bases[0]
    scales, shifts = (layout.per_channel(draft, view, constant) for constant in (scale, shift))
    if scales is not None and shifts is not None:
        return layout.rebased(view, draft.add_affine(result, scales, shifts))
    if op.in_head:
        return None  # a grid of anchors, say, which would use up the precision of a map
    shape = draft.maps[result]
    for kind, constant, neutral in ((Multiply, scale, 1), (Add, shift, 0)):
        if (constant != neutral).any():
            values = np.empty(view.size, np.float32)
            values[view.positions()] = np.broadcast_to(constant, view.shape).ravel()
            result = draft.add_map(kind, [result, layout.to_map(draft, values.reshape(shape))], shape)
    return layout.rebased(view, result)


def _with_constant(draft: Draft, op: Operation, op_type: str, a: Value, b: Value) -> View | None:
    one, zero = np.ones(()), np.zeros(())
    match op_type, a, b:
        case ("Add", View() as x, np.ndarray() as c) | ("Add", np.ndarray() as c, View() as x):
            return _scale_and_shift(draft, op, x, one, c)
        case ("Mul", View() as x, np.ndarray() as c) | ("Mul", np.ndarray() as c, View() as x):
            return _scale_and_shift(draft, op, x, c, zero)
        case "Sub", View() as x, np.ndarray() as c:
            return _scale_and_shift(draft, op, x, one, -c.astype(float))
        case "Sub", np.ndarray() as c, View() as x:
            return _scale_and_shift(draft, op, x, -one, c)
        case "Div", View() as x, np.ndarray() as c if c.all() and not op.is_integer:
            return _scale_and_shift(draft, op, x, 1 / c.astype(float), zero)
        case "PRelu", View() as x, np.ndarray() as c:
            view = layout.on_one_map(draft, x, op.in_head)
            slope = None if view is None else layout.per_channel(draft, view, c)
            if view is not None and slope is not None:
                shape = draft.base_shape(view)
                result = draft.add_map(LeakyRelu, view.bases, shape, slope=slope.astype(np.float32))
                return layout.rebased(view, result)
    return None


def _combine_maps(draft: Draft, op_type: str, names: list[str], swapped: bool) -> str:
    """The first map has the result's shape. With `swapped`, it was the operator's second input."""
    if op_type in ("Max", "Min"):  # the second, plus by how much the first passes it
        low, high = (0.0, math.inf) if op_type == "Max" else (-math.inf, 0.0)
        lead = _combine_maps(draft, "Sub", names.copy(), False)
        names[0] = draft.add_map(Clip, [lead], draft.maps[lead], low=low, high=high)
    if op_type == "Sub":
        negated = 0 if swapped else 1
        names[negated] = draft.add_affine(names[negated], -1.0, 0.0)
    return draft.add_map(Multiply if op_type == "Mul" else Add, names, draft.maps[names[0]])


def _with_tensor(draft: Draft, op: Operation, op_type: str, a: View, b: View) -> View | None:
    if op_type not in ("Add", "Sub", "Mul", *(() if op.in_head else ("Max", "Min"))):
        return None
    if op.in_head and not all(draft.is_map(x) and x.size >= draft.base_size(x) for x in (a, b)):
        return None
    swapped = b.size > a.size
    large, small = (b, a) if swapped else (a, b)
    is_whole = draft.is_map(a) and len(a.bases) == len(b.bases) == 1 and a.is_permutation(draft.base_size(a))
    if is_whole and a.key[1:] == b.key[1:] and draft.maps[a.bases[0]] == draft.maps.get(b.bases[0]):
        return layout.rebased(a, _combine_maps(draft, op_type, [*a.bases, *b.bases], False))
    shape = np.broadcast_shapes(a.shape, b.shape)
    large, small = large.broadcast(shape), small.reshape((1,) * (len(shape) - small.ndim) + small.shape)
    if len(shape) > 4:  # groups of channels, as in split attention
        small = small.broadcast((*shape[:-2], *small.shape[-2:]))
        with suppress(Irregular):
            a, b = (x.reshape((1, math.prod(shape[:-2]), *x.shape[-2:])) for x in (large, small))
            result = _with_tensor(draft, op, op_type, *((b, a) if swapped else (a, b)))
            return result and result.reshape(shape)
    found = layout.find_layout(draft, large)
    if found is None:
        return None
    is_gate = op_type == "Mul" and small.size < large.size  # a few values from the ARM that scale a whole map
    if not (is_gate or draft.is_map(small) or layout.find_layout(draft, small)):
        return None
    small = small.broadcast(arm.resized(small.shape, found.channel_axis, shape[found.channel_axis]))
    names = [layout.to_map(draft, found.planes(view)) for view in (large, small)]
    return found.tensor(draft, _combine_maps(draft, op_type, names, swapped))


def _on_overlay(draft: Draft, op: Operation, values: Sequence[Value]) -> Value | None:
    op_type = "Add" if op.type in ("Sum", "Mean") else op.type
    if op_type not in ("Add", "Sub", "Mul", "Div", "PRelu", "Max", "Min"):
        return None
    result: Value | None = values[0]
    for value in values[1:]:
        if isinstance(result, View) and isinstance(value, View):
            result = _with_tensor(draft, op, op_type, result, value)
        elif result is not None:
            result = _with_constant(draft, op, op_type, result, value)
    if op.type == "Mean" and result is not None:
        return _with_constant(draft, op, "Div", result, np.array(len(values)))
    return result


@converts(*FORMULAS)
def _elementwise(draft: Draft, op: Operation) -> Result:
    variables = [None if value is None else variable(k) for k, value in enumerate(op.inputs)]
    formula = FORMULAS[op.type](op, *variables)
    shape = np.broadcast_shapes(*(value.shape for value in op.inputs if value is not None))
    if curve := _extend_curve(draft, op, formula, shape):
        return curve
    values = [settle(draft, value) for value in op.inputs]
    values = [value.unbroadcast() if isinstance(value, View) else value for value in values]  # `expand_as`
    result = _on_overlay(draft, op, values)
    return arm.broadcast(arm.compute(draft, formula, *values) if result is None else result, shape)


@converts("CastLike")
def _cast_like(draft: Draft, op: Operation) -> Value:
    op.without_effect("saturate", "round_mode")
    return arm.compute(draft, _truncate(X), op.inputs[0]) if op.is_integer else op.inputs[0]


@converts("BatchNormalization")
def _batch_normalization(draft: Draft, op: Operation) -> Value:
    op.without_effect("momentum", "training_mode", "spatial")  # the last two were reset on reading
    x = op.inputs[0]
    shapes = {value.shape for value in op.inputs[1:]}
    limits.BATCH_NORM.require(shapes == {x.shape[1:2]}, f"its statistics have the shape {list(min(shapes))}")
    gamma, beta, mean, variance = (
        op.constant(1 + k, what).astype(float).reshape(-1, *[1] * (x.ndim - 2))
        for k, what in enumerate(("scale", "bias", "mean", "variance"))
    )
    widened = variance + op.attribute("epsilon", 1e-5)
    limits.FINITE_WEIGHTS.require((widened > 0).all(), "its stored variance is not positive")
    scale = gamma / np.sqrt(widened)
    shift = beta - mean * scale
    view = layout.on_one_map(draft, x, in_head=False)
    if view is not None:
        constants = scale, shift, beta, np.abs(scale) * np.sqrt(np.maximum(variance, 0))
        vectors = [v for c in constants if (v := layout.per_channel(draft, view, c)) is not None]
        if len(vectors) == len(constants):
            norm = NormStatistics(*(vector.astype(np.float32) for vector in vectors[2:]))
            return layout.rebased(view, draft.add_affine(view.bases[0], vectors[0], vectors[1], norm))
    result = _scale_and_shift(draft, op, x, scale, shift)
    return result or arm.compute(draft, X * variable(1) + variable(2), x, scale, shift)
