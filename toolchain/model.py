"""A compiled model's folder: what is in it, and running and scoring it."""

import json
import os
from collections.abc import Callable
from dataclasses import asdict, dataclass, replace
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, Any, Literal

from qcompile import answers, evaluation, running, video_input
from qcompile.compiler import bundle
from qcompile.compiler.program import Program
from qcompile.compiler.targets import Board, find_board
from qcompile.quantizer.data import Classes, open_dataset
from qcompile.quantizer.errors import UserError
from qcompile.quantizer.graph import Host
from qcompile.quantizer.int_graph import IntGraph

if TYPE_CHECKING:
    from qcompile.quantizer.reference import Reference

Progress = Callable[[str, int, int], None]

REPORT_PAGE = "report.html"
REPORT_DATA = "report.json"
EXPORTED_MODEL = "model.qdq.onnx"
# What `run` and `eval` need and the board does not.
INTEGER_GRAPH = "host/integer.safetensors"
FLOAT_MODEL = "host/fp32.onnx"
SETTINGS = "host/settings.json"


@dataclass(frozen=True)
class Settings:
    board: str | None = None
    has_classes: bool = True  # false if the user said that a vector output is not class scores
    class_aliases: tuple[str, ...] = ()
    calibrated_on: tuple[str, ...] = ()  # fingerprints of the samples

    def save(self, folder: Path) -> None:
        (folder / SETTINGS).write_text(json.dumps(asdict(self)))

    @staticmethod
    def load(folder: Path) -> Settings:
        """A card, or a copy of only `sdcard/`, has none."""
        path = folder / SETTINGS
        if not path.is_file():
            return Settings()
        try:
            content = json.loads(path.read_bytes())
            lists = (tuple(content[name]) for name in ("class_aliases", "calibrated_on"))
            return Settings(content["board"], content["has_classes"], *lists)
        except ValueError, KeyError, TypeError:
            raise UserError(f"{path} is damaged: compile the model again") from None


def _known_classes(program: Program, settings: Settings) -> Classes:
    if not settings.has_classes:
        return Classes()
    detection = program.detection
    count = detection.class_count if detection else answers.count_classes(program.arrays[program.outputs[0]])
    return Classes(count, program.classes, settings.class_aliases)


class CompiledModel:
    """The folder that `compile` wrote. Files are read when they are first needed."""

    def __init__(self, folder: str | os.PathLike[str]) -> None:
        self.folder = Path(folder).expanduser()
        if self.folder.is_file() and self.folder.suffix not in (bundle.PROGRAM_SUFFIX, bundle.WEIGHTS_SUFFIX):
            raise UserError(f"{self.folder} is not a compiled model: give the folder that qcompile wrote")
        self.program: Program = bundle.read(self.folder)
        self._settings = Settings.load(self.folder)
        self.board: Board = find_board(self.program.target, self._settings.board)
        self.classes: Classes = _known_classes(self.program, self._settings)

    def _host_file(self, name: str) -> Path:
        if not (self.folder / name).is_file():
            raise UserError(
                f"{self.folder / name} is missing: give the whole folder that qcompile wrote. "
                "The card's files alone can run with --on emulator"
            )
        return self.folder / name

    @cached_property
    def graph(self) -> IntGraph:
        from qcompile.quantizer import storage

        return storage.load(self._host_file(INTEGER_GRAPH))

    @cached_property
    def reference(self) -> Reference:
        from qcompile.quantizer.reference import Reference

        return Reference(self.graph)

    @property
    def has_reference(self) -> bool:
        return (self.folder / INTEGER_GRAPH).is_file()

    @property
    def arm_operators(self) -> list[str]:
        """The kinds of operator that run on the ARM, whose time no cycle count includes."""
        return list(dict.fromkeys(step.kind for step in self.program.steps if isinstance(step, Host)))

    def run(
        self,
        inputs: Any,
        on: running.Executor = "reference",
        *,
        overlay: Literal["emulator", "rtl"] = "emulator",
        progress: Progress | None = None,
    ) -> running.Run:
        """Runs files, arrays, PIL images or a loader on the integer reference or on a simulated chip.

        `overlay` is what is behind the registers on "qemu".
        """
        dataset = open_dataset(inputs, self.program.inputs, labels=False)
        setup = running.Setup(on, overlay=overlay)
        return running.join(list(running.run_batches(self, dataset, setup, progress)))

    def evaluate(
        self,
        data: Any,
        labels: Any = None,
        *,
        limit: int | None = None,
        resize: int | None = None,
        progress: Progress | None = None,
    ) -> evaluation.Evaluation:
        """Scores the model against FP32, and against the labels if `data` has any or `labels` gives them."""
        from qcompile.quantizer.importer.source import SourceModel
        from qcompile.quantizer.reference import Reference

        program, graph = self.program, self.graph
        inputs = program.inputs if resize is None else evaluation.with_resize(program.inputs, resize)
        test_set = evaluation.open_test_set(
            data, labels, inputs, self.classes, program.detection is not None, limit
        )
        plain = replace(graph, inputs=video_input.without_video(graph.inputs))
        shapes = {name: program.arrays[name] for name in program.outputs}
        source = SourceModel.load(self._host_file(FLOAT_MODEL), plain.inputs, shapes)
        seen = frozenset(self._settings.calibrated_on)
        executors = source.run, Reference(plain).run
        return evaluation.evaluate(program, self.classes, *executors, test_set, seen, progress)


def load(folder: str | os.PathLike[str]) -> CompiledModel:
    """Opens a folder that `compile` or the `qcompile` command wrote."""
    return CompiledModel(folder)
