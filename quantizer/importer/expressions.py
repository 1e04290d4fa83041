"""Elementwise formulas, written in the ARM's unary and binary operators.

One formula serves both machines: a function of one map becomes an activation on the overlay, and anything
else is computed on the ARM, step by step.
"""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    import torch

_TORCH_NAMES = {"max": "maximum", "min": "minimum", "less": "lt", "equal": "eq"}


@dataclass(frozen=True)
class Expression:
    """`op` is one of `host.UNARY` or `host.BINARY`, or "input", whose one argument is its number."""

    op: str
    arguments: tuple[Term, ...]

    def __add__(self, other: Term) -> Expression:
        return Expression("add", (self, other))

    def __sub__(self, other: Term) -> Expression:
        return Expression("sub", (self, other))

    def __rsub__(self, other: float) -> Expression:
        return Expression("sub", (other, self))

    def __mul__(self, other: Term) -> Expression:
        return Expression("mul", (self, other))

    def __truediv__(self, other: Term) -> Expression:
        return Expression("div", (self, other))

    def __rtruediv__(self, other: float) -> Expression:
        return Expression("div", (other, self))

    def __neg__(self) -> Expression:
        return self * -1.0

    def evaluate(self, inputs: Sequence[Any], apply: Callable[..., Any]) -> Any:
        """Works upwards with `apply(op, *arguments)`, once for each distinct part."""
        done: dict[Expression, Any] = {}

        def visit(term: Term) -> Any:
            if not isinstance(term, Expression):
                return term
            if term.op == "input":
                return inputs[int(term.arguments[0])]  # type: ignore[arg-type]
            if term not in done:
                done[term] = apply(term.op, *map(visit, term.arguments))
            return done[term]

        return visit(self)

    @property
    def size(self) -> int:
        return 1 + sum(term.size for term in self.arguments if isinstance(term, Expression))

    def __call__(self, x: torch.Tensor) -> torch.Tensor:
        import torch

        if self in _FUSED_IN_TORCH:
            return getattr(torch.nn.functional, _FUSED_IN_TORCH[self])(x)

        def apply(op: str, *arguments: torch.Tensor | float) -> torch.Tensor:
            values = [torch.as_tensor(value, dtype=x.dtype, device=x.device) for value in arguments]
            if op == "mask":
                return torch.where(values[1] != 0, values[0], 0)
            return getattr(torch, _TORCH_NAMES.get(op, op))(*values).to(x.dtype)

        return self.evaluate([x], apply)


Term = Expression | float


def call(op: str, *arguments: Term) -> Expression:
    return Expression(op, arguments)


def variable(number: int) -> Expression:
    return call("input", number)


X = variable(0)


def clip(x: Term, low: Term, high: Term) -> Expression:
    return call("min", call("max", x, low), high)


def leaky(x: Term, slope: Term) -> Expression:
    return call("max", x, 0.0) + call("min", x, 0.0) * slope


def hard_sigmoid(x: Expression, slope: float = 1 / 6, offset: float = 0.5) -> Expression:
    return clip(x * slope + offset, 0.0, 1.0)


_FUSED_IN_TORCH = {
    X * call("sigmoid", X): "silu",
    call("sigmoid", X) * X: "silu",
    X * hard_sigmoid(X): "hardswish",
}


def known_name(expression: Expression) -> str | None:
    return _FUSED_IN_TORCH.get(expression)


def leaky_slope(expression: Expression) -> float | None:
    """The slope, if this is `leaky(X, slope)`."""
    match expression:
        case Expression("add", (_, Expression("mul", (_, float() as slope)))) if expression == leaky(
            X, slope
        ):
            return slope
    return None


@dataclass(frozen=True)
class Ramp:
    """`clip(scale * x + shift, low, high)`: any chain of sums, products and bounds by numbers."""

    scale: float = 1.0
    shift: float = 0.0
    low: float = -math.inf
    high: float = math.inf

    def then(self, scale: float, shift: float) -> Ramp | None:
        if scale == 0 or not math.isfinite(scale + shift):
            return None
        low, high = sorted((self.low * scale + shift, self.high * scale + shift))
        return Ramp(self.scale * scale, self.shift * scale + shift, low, high)

    def bounded(self, bound: Callable[[float, float], float], limit: float) -> Ramp:
        return Ramp(self.scale, self.shift, bound(self.low, limit), bound(self.high, limit))


def _ramp_step(op: str, *arguments: Ramp | float | None) -> Ramp | None:
    match op, arguments:
        case ("add", (Ramp() as ramp, float() as value)) | ("add", (float() as value, Ramp() as ramp)):
            return ramp.then(1.0, value)
        case ("mul", (Ramp() as ramp, float() as value)) | ("mul", (float() as value, Ramp() as ramp)):
            return ramp.then(value, 0.0)
        case "sub", (Ramp() as ramp, float() as value):
            return ramp.then(1.0, -value)
        case "sub", (float() as value, Ramp() as ramp):
            return ramp.then(-1.0, value)
        case "div", (Ramp() as ramp, float() as value) if value != 0:
            return ramp.then(1 / value, 0.0)
        case "max" | "min", (Ramp() as ramp, float() as value) | (float() as value, Ramp() as ramp):
            return ramp.bounded(max if op == "max" else min, value)
    return None


def as_ramp(expression: Expression) -> Ramp | None:
    return expression.evaluate([Ramp()], _ramp_step)
