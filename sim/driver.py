"""Drives a `Device` through its registers, as the firmware does."""

from collections.abc import Callable, Mapping

import numpy as np

from qcompile.compiler.isa import Region
from qcompile.compiler.registers import PROFILE_STRIDE, Control, Counter, Fault, Register, Status
from qcompile.sim.device import Device, SimulationError

PAGE_BYTES = 4096
POLL_CYCLES = 4096
RESET_POLLS = 1024


class OverlayFault(SimulationError):
    """The overlay stopped with its ERROR bit set."""

    def __init__(self, fault: Fault, address: int, diagnosis: str) -> None:
        reason = f": {diagnosis}" if diagnosis else ""
        super().__init__(f"the overlay stopped with {fault.name} at instruction {address:#x}{reason}")
        self.fault = fault
        self.address = address


def lay_out(sizes: Mapping[Region, int]) -> tuple[dict[Region, int], int]:
    """Each region's position, and the bytes that they need in all. A free page lies around each."""
    positions, end = {}, PAGE_BYTES
    for region, size_bytes in sizes.items():
        positions[region] = end
        end += -(-size_bytes // PAGE_BYTES) * PAGE_BYTES + PAGE_BYTES
    return positions, end


class Driver:
    """`regions` holds a writable view of each region."""

    def __init__(self, device: Device, sizes: Mapping[Region, int]) -> None:
        positions, needed_bytes = lay_out(sizes)
        if needed_bytes > len(device.ddr):
            raise ValueError(
                f"the regions need {needed_bytes} bytes of DDR; the device has {len(device.ddr)}"
            )
        self.device = device
        self.regions = {
            region: device.ddr[start : start + sizes[region]] for region, start in positions.items()
        }
        for region, start in positions.items():
            device.write(Register.REGION_BASE + 8 * region, device.ddr_base + start)
            device.write(Register.REGION_BYTES + 8 * region, sizes[region])
        device.write(Register.INTERRUPT_ENABLE, 1)

    def start(self, offset: int, size_bytes: int) -> None:
        self.device.write(Register.SEGMENT_OFFSET, offset)
        self.device.write(Register.SEGMENT_BYTES, size_bytes)
        self.device.write(Register.CONTROL, Control.START)

    def wait(self, limit_cycles: int, on_poll: Callable[[int], None] | None = None) -> int:
        """Returns the segment's cycles. `on_poll` is told, now and then, how many have passed."""
        device, elapsed = self.device, 0
        while not device.interrupt:
            if elapsed > limit_cycles:
                raise SimulationError(f"the overlay has neither finished nor failed after {elapsed} cycles")
            elapsed += device.advance(POLL_CYCLES)
            if on_poll:
                on_poll(elapsed)
        if device.read(Register.STATUS) & Status.ERROR:
            fault = Fault(device.read(Register.ERROR_CODE))
            raise OverlayFault(fault, device.read(Register.ERROR_ADDRESS), device.diagnosis)
        cycles = device.read(Register.CYCLES)
        device.write(Register.CONTROL, Control.ACKNOWLEDGE)
        return cycles

    def reset(self) -> None:
        self.device.write(Register.CONTROL, Control.RESET)
        for _ in range(RESET_POLLS):
            self.device.advance(POLL_CYCLES // 16)
            if not self.device.read(Register.STATUS) & Status.BUSY:
                return
        raise SimulationError("the overlay stays busy after a reset")

    def read_profile(self, slots: int) -> np.ndarray:
        """The counters, shaped (slots, len(Counter)). They wrap as uint32, so differences are right."""
        profile = np.zeros((slots, len(Counter)), np.uint32)
        for slot, counter in np.ndindex(profile.shape):
            self.device.write(Register.PROFILE_INDEX, slot * PROFILE_STRIDE + counter)
            profile[slot, counter] = self.device.read(Register.PROFILE_DATA)
        return profile
