"""Quantize a trained CNN and compile it for a Zynq overlay.

    model = qcompile.compile(network, "zynq7045", "out/network", calib=loader, mean=MEAN, std=STD)
    model.run("cat.jpg", on="rtl").answers

Names are imported when first used, so that the command line starts without numpy or torch.
"""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from qcompile.card import Card, make_card
    from qcompile.compilation import Compilation, compile
    from qcompile.evaluation import Evaluation
    from qcompile.model import CompiledModel, load
    from qcompile.quantizer.errors import UserError
    from qcompile.report import Report
    from qcompile.running import Run
    from qcompile.task import DetectorHead
    from qcompile.video_input import VideoInput

__all__ = [
    "Card",
    "Compilation",
    "CompiledModel",
    "DetectorHead",
    "Evaluation",
    "Report",
    "Run",
    "UserError",
    "VideoInput",
    "compile",
    "load",
    "make_card",
]

_MODULES = {
    "Card": "card",
    "Compilation": "compilation",
    "CompiledModel": "model",
    "DetectorHead": "task",
    "Evaluation": "evaluation",
    "Report": "report",
    "Run": "running",
    "UserError": "quantizer.errors",
    "VideoInput": "video_input",
    "compile": "compilation",
    "load": "model",
    "make_card": "card",
}


def __getattr__(name: str) -> Any:
    if name not in _MODULES:
        raise AttributeError(f"module 'qcompile' has no attribute {name!r}")
    return getattr(import_module(f"qcompile.{_MODULES[name]}"), name)
