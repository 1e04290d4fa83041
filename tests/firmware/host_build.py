"""Builds the firmware's C for this computer, under the sanitizers. Objects are cached by their content."""

import hashlib
import os
import subprocess
import tempfile
from functools import cache
from pathlib import Path

from qcompile.compiler.c_header import board_macro
from qcompile.compiler.targets import BOARDS, TARGETS
from qcompile.sim.card import firmware
from qcompile.sim.programs import cache_folder, require

BOARD = BOARDS["z-turn"]
TARGET = TARGETS[BOARD.target]
HERE, SOURCE = Path(__file__).parent, firmware.FOLDER

INCLUDES = [HERE / "host", *(SOURCE / part for part in ("include", "lib", "app", "board", "board/a9"))]
SANITIZERS = ["-fsanitize=address,undefined,float-cast-overflow", "-fno-sanitize-recover=all"]
FLAGS = [*firmware.C_FLAGS, "-Werror", "-O1", "-g", "-fno-pie", f"-DBOARD={board_macro(BOARD.name)}"]
FLAGS += [f"-I{folder}" for folder in INCLUDES]

LIBRARY = sorted((SOURCE / "lib").glob("*.c"))
MODELS = [HERE / "host" / name for name in ("clock.c", "caches.c", "overlay.c")]
DRIVERS = [HERE / "host/card.c", HERE / "host/port.c", SOURCE / "board/a9/cache.c", SOURCE / "board/sdhci.c"]
APP = sorted((SOURCE / "app").glob("*.[cS]"))


def _gcc(arguments, key, files=None):
    """`files` are put in the folder where gcc runs."""
    output = (
        cache_folder()
        / "host-tests"
        / hashlib.sha256(repr((arguments, key, files)).encode()).hexdigest()[:24]
    )
    if not output.exists():
        output.parent.mkdir(exist_ok=True)
        with tempfile.TemporaryDirectory(dir=output.parent) as work:
            for name, content in (files or {}).items():
                Path(work, name).write_bytes(content)
            done = subprocess.run(
                [require("gcc"), *arguments, "-o", "out"], cwd=work, capture_output=True, text=True
            )
            assert done.returncode == 0, done.stderr
            Path(work, "out").replace(output)
    return output


@cache
def _headers():
    return [path.read_bytes() for folder in INCLUDES for path in sorted(folder.glob("*.h"))]


def program(sources, files=None, edit=None):
    """`edit` is a fault to put in: a file's name, some of its text, and what replaces that."""
    objects = []
    for path in sources:
        text = path.read_text()
        if edit and path.name == edit[0]:
            assert edit[1] in text
            text = text.replace(edit[1], edit[2], 1)
        # The cache model's sweeps would take most of the time under the sanitizers.
        checks = ["-O2"] if path.name == "caches.c" else SANITIZERS
        extra = files if path.suffix == ".S" or path.parent.name == "example" else {}
        objects.append(
            _gcc([*FLAGS, *checks, "-I.", "-c", path.name], _headers(), {path.name: text.encode(), **extra})
        )
    return _gcc([*SANITIZERS, "-no-pie", *map(str, objects), "-lm"], None)


@cache
def host_firmware(edit=None):
    return program([*LIBRARY, *APP, *MODELS, *DRIVERS], firmware.self_test_files(BOARD), edit)


@cache
def library_test():
    return program([*LIBRARY, *MODELS, *DRIVERS, HERE / "library_test.c"])


@cache
def fuzzer(edit=None):
    parsers = [path for path in LIBRARY + APP if path.name.startswith("fat_") or path.parent.name == "lib"]
    return program([*parsers, HERE / "fuzz.c"], edit=edit)


def execute(path, *arguments, seconds=300, **settings):
    """Settings become the environment variables of `host/`."""
    environment = {"GEOMETRY": TARGET.geometry, **{name.upper(): value for name, value in settings.items()}}
    return subprocess.run(
        [path, *map(str, arguments)],
        env=os.environ
        | {name: str(value) for name, value in environment.items()}
        | {"ASAN_OPTIONS": "detect_leaks=0"},
        capture_output=True,
        text=True,
        errors="replace",
        timeout=seconds,
    )
