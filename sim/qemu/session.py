"""One boot of a board in stock QEMU, from power-up to the firmware's last line."""

import mmap
import os
import select
import socket
import subprocess
import tempfile
from collections.abc import Callable
from contextlib import ExitStack, closing
from functools import partial
from pathlib import Path

from qcompile.compiler.targets import TARGETS, Board
from qcompile.quantizer.errors import UserError
from qcompile.sim.device import Device, SimulationError
from qcompile.sim.programs import require
from qcompile.sim.qemu.logic import Logic
from qcompile.sim.qemu.machines import MACHINES, Machine
from qcompile.sim.qemu.remote import Debugger, Disconnected, Qtest

# The firmware bounds its own waits. This is for a CPU that is past doing so.
SILENCE_SECONDS = 1800

# Ends QEMU when its own input closes, which happens however this process ends.
_WATCHDOG = ("/bin/sh", "-c", "trap '' HUP INT TERM; read -r _; kill -9 $0 2>/dev/null")


def boot(
    elf: Path,
    board: Board,
    image: Path | None,
    overlay: Callable[[mmap.mmap], Device] | None,
    on_cycles: Callable[[int], None] = lambda cycles: None,
    on_text: Callable[[str], None] = lambda text: None,
) -> str:
    """Returns what the console showed.

    `image` is the card, which the firmware writes to; None is an empty slot. `overlay` makes the device in
    the PL, given the DDR; None is a board with no bitstream.
    """
    machine = MACHINES[TARGETS[board.target].family]
    with ExitStack() as stack:
        memory = stack.enter_context(tempfile.TemporaryFile())
        memory.truncate(board.ddr_megabytes << 20)
        ddr = mmap.mmap(memory.fileno(), 0)
        complaints = stack.enter_context(tempfile.TemporaryFile())
        ours, theirs = zip(*(socket.socketpair() for _ in range(3)), strict=True)
        for channel in ours:
            stack.enter_context(channel)
        descriptors = [memory.fileno(), *(channel.fileno() for channel in theirs)]
        command = _command(machine, board, elf, image, descriptors)
        qemu = subprocess.Popen(
            command, stdin=subprocess.DEVNULL, stdout=complaints, stderr=complaints, pass_fds=descriptors
        )
        stack.callback(qemu.wait)
        stack.enter_context(subprocess.Popen([*_WATCHDOG, str(qemu.pid)], stdin=subprocess.PIPE))
        for channel in theirs:
            channel.close()
        try:
            debugger, logic = Debugger(ours[0], machine.register_bytes), None
            if overlay:
                logic = Logic(machine, board, debugger, Qtest(ours[1]), partial(overlay, ddr), on_cycles)
                stack.enter_context(closing(logic))
            return _run(debugger, logic, ours[2], on_text)
        except Disconnected, ConnectionError:
            complaints.seek(0)
            reason = complaints.read().decode(errors="replace").strip()
            raise UserError(f"QEMU (7.2 or later is needed) ended early: {reason}") from None


def _escape(path: str | Path) -> str:
    return os.path.abspath(path).replace(",", ",,")


def _command(
    machine: Machine, board: Board, elf: Path, image: Path | None, descriptors: list[int]
) -> list[str]:
    memory, *channels = descriptors
    size = f"{board.ddr_megabytes}M"
    options = [
        ("-M", f"{machine.name},memory-backend=ddr"),
        ("-m", size),
        ("-object", f"memory-backend-file,id=ddr,size={size},mem-path=/dev/fd/{memory},share=on"),
        ("-accel", "tcg"),
        ("-icount", f"shift={machine.instruction_shift},sleep=off"),
        ("-device", f"loader,file={_escape(elf)},cpu-num=0"),
        *(
            ("-chardev", f"socket,id={name},fd={descriptor}")
            for name, descriptor in zip(("gdb", "qtest", "console"), channels, strict=True)
        ),
        ("-gdb", "chardev:gdb"),
        ("-qtest", "chardev:qtest"),
        ("-qtest-log", os.devnull),
        *[("-serial", "null")] * board.uart,
        ("-serial", "chardev:console"),
        *[(name, "none") for name in ("-nic", "-display", "-monitor")],
    ]
    if image:
        options.append(("-drive", f"if=sd,index={machine.sd_index},format=raw,file={_escape(image)}"))
    return [str(require(machine.program)), "-S", *(word for option in options for word in option)]


def _run(
    debugger: Debugger, logic: Logic | None, console: socket.socket, on_text: Callable[[str], None]
) -> str:
    lines: list[str] = []
    partial_line = b""
    debugger.send("c")
    while True:
        ready, _, _ = select.select([console, debugger.channel], [], [], SILENCE_SECONDS)
        if not ready:
            raise SimulationError(f"the firmware has gone silent, after:\n{''.join(lines[-5:])}")
        if console in ready:
            if not (more := console.recv(65536)):
                raise Disconnected
            *whole, partial_line = (partial_line + more).split(b"\r\n")
            for line in whole:
                lines.append(line.decode(errors="replace") + "\n")
                on_text(lines[-1])
                if line.startswith(b"finished: "):
                    return "".join(lines)
        elif (stop := debugger.poll()) and logic:
            logic.serve(stop)
            debugger.send("c")
