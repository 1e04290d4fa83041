"""The two protocols through which stock QEMU is driven: GDB's, for the CPU, and qtest, for the devices."""

import socket

from qcompile.sim.device import SimulationError

_WATCH_WRITES, _WATCH_READS = 2, 3


class Disconnected(SimulationError):
    """QEMU has ended."""


class _Connection:
    def __init__(self, channel: socket.socket) -> None:
        self.channel = channel
        self._received = b""

    def _take_more(self) -> None:
        if not (more := self.channel.recv(65536)):
            raise Disconnected
        self._received += more

    def _until(self, end: bytes) -> str:
        while end not in self._received:
            self._take_more()
        text, _, self._received = self._received.partition(end)
        return text.decode()


class Debugger(_Connection):
    """Registers are numbered as GDB does, and have `register_bytes`."""

    def __init__(self, channel: socket.socket, register_bytes: int) -> None:
        super().__init__(channel)
        self._register_bytes = register_bytes
        self.ask("qXfer:features:read:target.xml:0,1")  # until then, QEMU gives no single register

    def send(self, packet: str) -> None:
        self.channel.sendall(f"+${packet}#{sum(packet.encode()) % 256:02x}".encode())

    def receive(self) -> str:
        self._until(b"$")
        return self._until(b"#")

    def poll(self) -> str | None:
        """For when the channel has something to read, which may be only an acknowledgement."""
        self._take_more()
        return self.receive() if b"$" in self._received else None

    def ask(self, packet: str) -> str:
        self.send(packet)
        reply = self.receive()
        if not reply or (reply.startswith("E") and len(reply) == 3):
            raise SimulationError(f"QEMU's debugger refused {packet!r}")
        return reply

    def monitor(self, command: str) -> str:
        text, reply = b"", self.ask(f"qRcmd,{command.encode().hex()}")
        while reply != "OK":
            text += bytes.fromhex(reply[1:])
            reply = self.receive()
        return text.decode()

    def watch(self, address: int, reads: bool) -> None:
        self.ask(f"Z{_WATCH_READS if reads else _WATCH_WRITES},{address:x},4")

    def get(self, register: int) -> int:
        return int.from_bytes(bytes.fromhex(self.ask(f"p{register:x}")), "little")

    def set(self, register: int, value: int) -> None:
        self.ask(f"P{register:x}={value.to_bytes(self._register_bytes, 'little').hex()}")

    def read_word(self, address: int) -> int:
        return int.from_bytes(bytes.fromhex(self.ask(f"m{address:x},4")), "little")


class Qtest(_Connection):
    def ask(self, *words: object) -> int:
        self.channel.sendall(f"{' '.join(map(str, words))}\n".encode())
        verdict, _, value = self._until(b"\n").partition(" ")
        if verdict != "OK":
            raise SimulationError(f"QEMU refused {words}: {value}")
        return int(value or "0", 0)
