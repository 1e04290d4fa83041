"""The overlay's configurations, and the boards that carry them."""

from dataclasses import dataclass

from qcompile.quantizer.errors import UserError


@dataclass(frozen=True)
class Chip:
    lut: int
    ff: int
    bram36: int
    dsp: int


@dataclass(frozen=True)
class Target:
    """One bitstream's parameters. The rest of the overlay is the same on every chip."""

    name: str
    code: int  # in the TARGET register and in file headers
    family: str  # "zynq7000" or "zynqmp"
    chip: Chip
    clock_mhz: int  # of the fabric; the DSPs run at twice this
    lanes: int  # output pixels at a time, and feature banks; odd, so that even strides meet no conflict
    bank_words: int  # a multiple of 1024
    weight_rows: int  # a power of two
    bus_bytes: int  # width of each of the four AXI ports
    profile_slots: int
    video: bool
    default_board: str

    @property
    def feature_words(self) -> int:
        return self.lanes * self.bank_words

    @property
    def macs_per_cycle(self) -> int:
        return self.lanes * 256

    @property
    def geometry(self) -> int:
        """The value of the GEOMETRY register."""
        return self.lanes | self.bank_words // 1024 << 8 | self.weight_rows // 16 << 16 | self.video << 31

    def verilog_parameters(self) -> dict[str, int]:
        return {
            "TARGET_CODE": self.code,
            "LANES": self.lanes,
            "BANK_WORDS": self.bank_words,
            "WEIGHT_ROWS": self.weight_rows,
            "BUS_BYTES": self.bus_bytes,
            "PROFILE_SLOTS": self.profile_slots,
            "VIDEO": int(self.video),
        }


@dataclass(frozen=True)
class Board:
    name: str
    target: str
    part: str
    ddr_megabytes: int
    ddr_bytes_per_second: float  # reads and writes together: 75% of the peak
    cpu_mhz: int
    uart: int
    uart_clock_mhz: int
    vivado_name: str = ""  # of the board files that set up its DDR and pins


_XC7Z010 = Chip(lut=17_600, ff=35_200, bram36=60, dsp=80)
_XC7Z020 = Chip(lut=53_200, ff=106_400, bram36=140, dsp=220)
_XC7Z045 = Chip(lut=218_600, ff=437_200, bram36=545, dsp=900)
_XCZU9EG = Chip(lut=274_080, ff=548_160, bram36=912, dsp=2_520)

TARGETS = {
    target.name: target
    for target in (
        Target("zynq7010", 0x7010, "zynq7000", _XC7Z010, 150, 1, 4096, 512, 8, 256, False, "zybo"),
        Target("zynq7020", 0x7020, "zynq7000", _XC7Z020, 150, 3, 8192, 512, 8, 256, True, "z-turn"),
        Target("zynq7045", 0x7045, "zynq7000", _XC7Z045, 200, 13, 8192, 1024, 8, 512, True, "zc706"),
        Target("zcu102", 0x0102, "zynqmp", _XCZU9EG, 300, 23, 8192, 1024, 16, 512, True, "zcu102"),
    )
}

BOARDS = {
    board.name: board
    for board in (
        Board("zybo", "zynq7010", "xc7z010clg400-1", 512, 3.2e9, 650, 1, 100, "zybo"),
        Board("zybo-z7", "zynq7010", "xc7z010clg400-1", 1024, 3.2e9, 667, 1, 100, "zybo-z7-10"),
        Board("z-turn", "zynq7020", "xc7z020clg400-1", 1024, 3.2e9, 667, 1, 100, "mys-7z020"),
        Board("pynq-z1", "zynq7020", "xc7z020clg400-1", 512, 1.6e9, 650, 0, 100, "pynq-z1"),
        Board("pynq-z2", "zynq7020", "xc7z020clg400-1", 512, 1.6e9, 650, 0, 100, "pynq-z2"),
        Board("zc706", "zynq7045", "xc7z045ffg900-2", 1024, 3.2e9, 667, 1, 50, "zc706"),
        Board("zcu102", "zcu102", "xczu9eg-ffvb1156-2-e", 2048, 12.8e9, 1200, 0, 100, "zcu102"),
    )
}


def find_target(name: str) -> Target:
    if name not in TARGETS:
        raise UserError(f"unknown target {name!r}: choose one of {', '.join(TARGETS)}")
    return TARGETS[name]


def find_board(target: Target, name: str | None = None) -> Board:
    choices = [board.name for board in BOARDS.values() if board.target == target.name]
    if name is not None and name not in choices:
        raise UserError(f"{name!r} is not a {target.name} board: choose one of {', '.join(choices)}")
    return BOARDS[name or target.default_board]
