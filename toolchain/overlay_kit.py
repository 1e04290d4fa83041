"""`qcompile overlay`: a folder from which Vivado and Vitis build a target's bitstream and boot loaders."""

import shutil
from pathlib import Path

import jinja2

from qcompile import firmware, rtl
from qcompile.compiler.targets import Board, Target

_RTL = Path(rtl.__file__).parent
_BOARD = _RTL / "board"
_FIRMWARE = Path(firmware.__file__).parent
_PYNQ_DRIVER = _FIRMWARE / "pynq" / "qcompile_pynq.py"

# The macros that make a module use a family's primitives in place of its behavioural twin.
_PRIMITIVES = {"zynq7000": ("QC_DSP48E1", "QC_MMCME2"), "zynqmp": ("QC_DSP48E2", "QC_MMCME4")}

# For each file to build, its processor and its Vitis template.
_BOOT_LOADERS = {
    "zynq7000": {"fsbl": "ps7_cortexa9_0 zynq_fsbl"},
    "zynqmp": {"fsbl": "psu_cortexa53_0 zynqmp_fsbl", "pmufw": "psu_pmu_0 zynqmp_pmufw"},
}


def write_kit(target: Target, board: Board, folder: Path) -> None:
    for name in ("rtl", "constraints", "pynq"):
        (folder / name).mkdir(parents=True, exist_ok=True)

    for source in (*_RTL.glob("qc_*"), *_BOARD.glob("qc_*")):
        text = source.read_text(encoding="utf-8")
        # In the file and not in the project's settings, so that it holds in any project that takes the file.
        macros = "".join(
            f"`define {macro}\n" for macro in _PRIMITIVES[target.family] if f" {macro}\n" in text
        )
        (folder / "rtl" / source.name).write_text(macros + text, encoding="utf-8")
    (folder / "rtl" / "qc_target.vh").write_text(target_header(target))

    for source in (_BOARD / "crossings.xdc", *_BOARD.glob(f"{target.family}.xdc")):
        shutil.copyfile(source, folder / "constraints" / source.name)
    for source in _BOARD.glob("*.tcl"):
        shutil.copyfile(source, folder / source.name)
    (folder / "settings.tcl").write_text(_settings(target, board))
    shutil.copyfile(_PYNQ_DRIVER, folder / "pynq" / _PYNQ_DRIVER.name)
    for name in ("include", "lib", "example"):
        shutil.copytree(_FIRMWARE / name, folder / "c" / name, dirs_exist_ok=True)

    readme = jinja2.Template((_BOARD / "README.md.jinja").read_text(), keep_trailing_newline=True)
    (folder / "README.md").write_text(
        readme.render(target=target, board=board, boot_loaders=_BOOT_LOADERS[target.family])
    )


def target_header(target: Target) -> str:
    lines = [f"// The {target.name} overlay's parameters. Models compiled for it run with no others."]
    lines += [f"`define QC_{target.family.upper()}"]
    lines += [f"`define QC_{name} {value}" for name, value in target.verilog_parameters().items()]
    return "\n".join(lines) + "\n"


def _settings(target: Target, board: Board) -> str:
    settings = {
        "target": target.name,
        "family": target.family,
        "clock_mhz": target.clock_mhz,
        "board": board.name,
        "part": board.part,
        "vivado_board": board.vivado_name,
        "uart_clock_mhz": board.uart_clock_mhz,
        "boot_loaders": " ".join(" ".join(item) for item in _BOOT_LOADERS[target.family].items()),
    }
    return "".join(f"set settings({name}) {{{value}}}\n" for name, value in settings.items())
