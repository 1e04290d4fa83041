"""QEMU's two Zynq machines, and where the PL meets each chip."""

from collections.abc import Callable
from dataclasses import dataclass


def _a32_register(instruction: int) -> int | None:
    """The data register of an LDR or STR of a word that leaves its base register alone."""
    return instruction >> 12 & 15 if instruction & 0x0D600000 == 0x05000000 else None


def _a64_register(instruction: int) -> int | None:
    return instruction & 31 if instruction & 0xFF800000 == 0xB9000000 else None


@dataclass(frozen=True)
class Machine:
    program: str
    name: str
    sd_index: int
    instruction_shift: int  # an instruction takes 2**this nanoseconds of QEMU's clock

    register_bytes: int
    pc: int
    data_register: Callable[[int], int | None]

    overlay: int
    interrupt_controller: str  # the type of the device in `info qom-tree`
    interrupt_line: int
    configured: tuple[int, int]  # the register that says that a bitstream is loaded, and its value then
    pl_reset: tuple[int, int]  # the register of the PL's reset, and a value that holds it there
    spare_timer: int  # one that the firmware leaves alone
    # QEMU's A9 timers count at 100 MHz, not at half the CPU's clock, so time passes slowly for the firmware.
    timer_mhz: int | None


MACHINES = {
    "zynq7000": Machine(
        program="qemu-system-arm",
        name="xilinx-zynq-a9",
        sd_index=0,
        instruction_shift=3,
        register_bytes=4,
        pc=15,
        data_register=_a32_register,
        overlay=0x4000_0000,
        interrupt_controller="a9mpcore_priv",
        interrupt_line=61 - 32,
        configured=(0xF800_700C, 1 << 2),
        pl_reset=(0xF800_0240, 0xF),
        spare_timer=0xF800_2000,
        timer_mhz=100,
    ),
    "zynqmp": Machine(
        program="qemu-system-aarch64",
        name="xlnx-zcu102,secure=on",
        sd_index=1,
        instruction_shift=0,
        register_bytes=8,
        pc=32,
        data_register=_a64_register,
        overlay=0x8000_0000,
        interrupt_controller="arm_gic",
        interrupt_line=121 - 32,
        configured=(0xFFCA_3010, 1 << 3),
        pl_reset=(0xFF0A_002C, 0x7FFF_0000),
        spare_timer=0xFF14_0000,
        timer_mhz=None,
    ),
}
