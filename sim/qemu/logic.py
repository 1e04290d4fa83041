"""The PL of a board in QEMU: a simulated overlay behind the registers that the unchanged firmware uses.

DDR is a file that both processes map. Each register has a watchpoint, which stops the CPU before the access.
The access is then made here, and the CPU goes on from the next instruction. QEMU's clock stands still
meanwhile, so the firmware's time limits do not depend on this computer's speed.
"""

import re
from collections.abc import Callable

from qcompile.compiler.isa import Region
from qcompile.compiler.registers import Register, Status
from qcompile.compiler.targets import Board
from qcompile.sim.device import Device, SimulationError
from qcompile.sim.driver import POLL_CYCLES
from qcompile.sim.qemu.machines import Machine
from qcompile.sim.qemu.remote import Debugger, Qtest

_REGISTERS = range(0, Register.REGION_BASE + 8 * len(Region), 4)
_TICK_US = 1000  # how long the firmware sleeps between two looks at a busy overlay

# QEMU's Cadence triple timer counter: 16 bits, at 133 MHz divided by a power of two.
_TIMER_CLOCK, _TIMER_CONTROL, _TIMER_COUNT = 0x00, 0x0C, 0x18
_TIMER_DIVIDE_BY_256, _TIMER_STOP, _TIMER_RESTART = 7 << 1 | 1, 1, 1 << 4
_TIMER_STEP_US = 256 / 133


class Logic:
    """`configure` makes the overlay as it comes out of reset. `on_cycles` hears of the time that it runs."""

    def __init__(
        self,
        machine: Machine,
        board: Board,
        debugger: Debugger,
        qtest: Qtest,
        configure: Callable[[], Device],
        on_cycles: Callable[[int], None],
    ) -> None:
        self._machine, self._debugger, self._qtest = machine, debugger, qtest
        self._configure, self._on_cycles = configure, on_cycles
        self._device = configure()
        self._slowness = board.cpu_mhz / 2 / machine.timer_mhz if machine.timer_mhz else 1
        self._measuring = self._line = False
        self._controller = _find_device(debugger.monitor("info qom-tree"), machine.interrupt_controller)
        for offset in _REGISTERS:
            debugger.watch(machine.overlay + offset, reads=True)
            debugger.watch(machine.overlay + offset, reads=False)
        debugger.watch(machine.configured[0], reads=True)
        debugger.watch(machine.pl_reset[0], reads=False)
        qtest.ask("writel", machine.spare_timer + _TIMER_CLOCK, _TIMER_DIVIDE_BY_256)

    def close(self) -> None:
        self._device.close()

    def serve(self, stop: str) -> None:
        """Makes the access that the debugger's stop packet tells of."""
        machine, debugger = self._machine, self._debugger
        pc = debugger.get(machine.pc)
        watched = re.search(r"(r?)watch:([0-9a-f]+)", stop)
        register = machine.data_register(debugger.read_word(pc))
        if not watched or register is None:
            raise SimulationError(f"the CPU stopped at {pc:#x}, but not for a 32-bit load or store ({stop})")
        address = int(watched[2], 16)
        if watched[1]:
            debugger.set(register, self._read(address))
        else:  # AArch64's register 31 reads as zero
            self._write(address, debugger.get(register) & 0xFFFF_FFFF if register < 31 else 0)
        debugger.set(machine.pc, pc + 4)
        if self._line != self._device.interrupt:
            self._line = not self._line
            line = (self._controller, "unnamed-gpio-in", machine.interrupt_line)
            self._qtest.ask("set_irq_in", *line, int(self._line))

    def _read(self, address: int) -> int:
        if address == self._machine.configured[0]:
            return self._machine.configured[1]
        offset = address - self._machine.overlay
        if offset == Register.CLOCK:
            return self._clock()
        value = self._device.read(offset)
        if offset == Register.STATUS and value & Status.BUSY:
            self._run(_TICK_US * self._device.target.clock_mhz)
        return value

    def _write(self, address: int, value: int) -> None:
        if address != self._machine.pl_reset[0]:
            self._device.write(address - self._machine.overlay, value)
        elif value == self._machine.pl_reset[1]:
            self._device.close()
            self._device = self._configure()

    def _run(self, cycles: int) -> None:
        device = self._device
        while cycles > 0 and device.read(Register.STATUS) & Status.BUSY:
            passed = device.advance(POLL_CYCLES)
            self._on_cycles(passed)
            cycles -= max(passed, 1)

    def _clock(self) -> int:
        """An idle overlay is not simulated, so its free-running counter is made from the firmware's time.

        That is read in pairs. The stopwatch runs only between the two, as QEMU hangs if it overflows.
        """
        timer = self._machine.spare_timer
        steps = self._qtest.ask("readl", timer + _TIMER_COUNT) if self._measuring else 0
        self._measuring = not self._measuring
        self._qtest.ask("writel", timer + _TIMER_CONTROL, _TIMER_RESTART if self._measuring else _TIMER_STOP)
        return round(steps * _TIMER_STEP_US / self._slowness * self._device.target.clock_mhz)


def _find_device(tree: str, kind: str) -> str:
    """The path of the first device of a type, in lines such as `    /device[3] (a9mpcore_priv)`."""
    path: list[str] = []
    for indent, name, found in re.findall(r"^( *)(/\S+) \((.*)\)", tree, re.MULTILINE):
        path[len(indent) // 2 :] = [name]
        if found == kind:
            return "".join(path)
    raise SimulationError(f"QEMU's machine has no {kind}")
