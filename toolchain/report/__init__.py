"""What a compile found: the figures behind the printed summary, `report.json` and `report.html`."""

from dataclasses import asdict, dataclass
from typing import TYPE_CHECKING, Any

from qcompile.compiler.estimate import Estimate
from qcompile.evaluation import Evaluation
from qcompile.report.verdict import Verdict, judge

if TYPE_CHECKING:
    from qcompile.quantizer.analysis import LayerAnalysis

FORMAT_VERSION = 1


@dataclass(frozen=True)
class ArmStep:
    """A float operator that the ARM runs. No frame rate here includes its time."""

    name: str
    kind: str
    operations: int  # steps of its innermost loop, for one frame


@dataclass(frozen=True)
class Sizes:
    fp32_weight_bytes: int
    card_bytes: int  # the program and weight files
    ddr_bytes: int  # all that the overlay addresses


@dataclass(frozen=True)
class Report:
    model: str
    target: str
    board: str
    precision: str  # "INT8", "INT16" or "mixed"
    inputs: tuple[str, ...]  # a sentence for each: its shape and preprocessing
    calibration_samples: int
    built_in_calibration: bool
    evaluation: Evaluation
    layers: tuple["LayerAnalysis", ...]
    analysed_samples: int  # how many of the evaluation's samples `layers` was measured on
    speed: Estimate  # by the cycle model
    unpromoted_fps: float | None  # the frame rate before layers were promoted to 16 bits, if any were
    arm_steps: tuple[ArmStep, ...]
    sizes: Sizes
    notes: tuple[str, ...]

    @property
    def verdict(self) -> Verdict:
        return judge(self.evaluation)

    def worst_layers(self, count: int = 3) -> list["LayerAnalysis"]:
        """Those whose own rounding adds the most noise."""
        return sorted(self.layers, key=lambda layer: layer.alone_db)[:count]

    @property
    def advice(self) -> list[str]:
        from qcompile.report.advice import advise

        return advise(self)

    def to_json(self) -> dict[str, Any]:
        content = {
            "format": FORMAT_VERSION,
            "verdict": asdict(self.verdict),
            **asdict(self),
            "advice": self.advice,
        }
        totals = ("fps", "latency_ms", "cycles_per_frame", "utilization")
        content["speed"] = {**{name: getattr(self.speed, name) for name in totals}, **content["speed"]}
        # Without these, the same inputs give the same file.
        del content["evaluation"]["quantized_seconds"], content["evaluation"]["fp32_seconds"]
        return content
