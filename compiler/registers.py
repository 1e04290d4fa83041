"""The overlay's control registers: 32 bits each, on AXI4-Lite. Other addresses read as zero."""

from enum import IntEnum

OVERLAY_ID = 0x51434F56  # "QCOV"
REGION_ALIGNMENT = 256
DEFAULT_TIMEOUT_CYCLES = 1 << 20


class Register(IntEnum):
    ID = 0x00  # OVERLAY_ID
    ISA_VERSION = 0x04
    TARGET = 0x08  # Target.code
    GEOMETRY = 0x0C  # lanes | bank_words / 1024 << 8 | weight_rows / 16 << 16 | video << 31
    CONTROL = 0x10  # write Control bits; reads as zero
    STATUS = 0x14  # Status bits
    INTERRUPT_ENABLE = 0x18  # bit 0: the interrupt line is high while DONE or ERROR is set
    TIMEOUT_CYCLES = 0x1C  # cycles without progress that count as a stall
    SEGMENT_OFFSET = 0x20  # what START runs, in the program region; both are multiples of 32
    SEGMENT_BYTES = 0x24
    ERROR_CODE = 0x28  # the first Fault since the last reset
    ERROR_ADDRESS = 0x2C  # the offset of its instruction in the program region
    CYCLES = 0x30  # from the last START to its DONE or ERROR
    CLOCK = 0x34  # counts every cycle, for measuring the clock
    PROFILE_INDEX = 0x38  # slot * PROFILE_STRIDE + Counter
    PROFILE_DATA = 0x3C  # valid while not BUSY
    REGION_BASE = 0x40  # of Region r at + 8 * r; a multiple of REGION_ALIGNMENT
    REGION_BYTES = 0x44  # of Region r at + 8 * r


class Control(IntEnum):
    """Bit masks."""

    START = 1  # ignored while BUSY or ERROR; clears DONE
    ACKNOWLEDGE = 2  # clears DONE
    RESET = 4  # abandons the segment and clears DONE and ERROR; BUSY stays set until writes have drained


class Status(IntEnum):
    """Bit masks."""

    BUSY = 1
    DONE = 2
    ERROR = 4


class Fault(IntEnum):
    NONE = 0
    BAD_OPCODE = 1  # also an instruction that the segment's end cuts short, or whose unit is left out
    OUT_OF_REGION = 2  # also a store to a region that cannot be written
    BUS_ERROR = 3
    STALL = 4


PROFILE_STRIDE = 8


class Counter(IntEnum):
    """What each `Conv` adds to its profile slot. The sums wrap and are never cleared: take differences."""

    CYCLES = 0  # since the previous Conv finished, or since START
    STEPS = 1  # cycles in which the array multiplied
    TOKEN_WAIT = 2  # waiting for the instruction itself, or for a load or store
    WEIGHT_WAIT = 3
    BANK_WAIT = 4  # lanes taking turns at a bank
    CHECKSUM = 5  # over every word written: the sum of the XOR of its four little-endian 32-bit parts
