"""Seeded random instruction streams that are legal by `isa.py`, made without the compiler.

A stream works in a few *slots* of feature memory. Each is filled from DDR before its first use and stored
at the end, so every word that a random address can reach is defined and every stray write shows.
"""

from dataclasses import dataclass, replace

import numpy as np

from qcompile.compiler import isa
from qcompile.compiler.isa import NO_RING, ROW_BYTES, WORD_BYTES, Engine, Region
from qcompile.compiler.targets import TARGETS, Target
from tests.draw import Draw
from tests.rtl.kernels import draw_kernel, draw_table, draw_window

SMALL = replace(
    TARGETS["zynq7020"], name="small", code=0x0003, bank_words=1024, weight_rows=64, profile_slots=256
)
# The ZCU102's bus, more lanes, and banks with a slice of every depth.
WIDE = replace(SMALL, name="wide", lanes=5, bank_words=7168, bus_bytes=16)

# From simple to complex. A level dwells on what it names, and mixes in what the earlier ones do.
LEVELS = (
    "copy",
    "transfers",
    "pixels",
    "pointwise",
    "windows",
    "depthwise",
    "conflicts",
    "pools",
    "passes",
    "operands",
    "finishes",
    "queue",
    "extremes",
    "mixed",
    "long",
    "video",
)
SLOTS = 4
SLOT_WORDS = 256


@dataclass(frozen=True, eq=False)
class Stream:
    name: str
    target: Target
    instructions: tuple[isa.Instruction, ...]
    memory: dict[Region, bytes]  # every region but PROGRAM, at the start


class StreamBuilder(Draw):
    def __init__(self, level, seed, target):
        super().__init__([LEVELS.index(level), seed])
        self.name, self.level, self.target = f"{level} {seed}", level, target
        self.memory = {region: bytearray() for region in Region if region != Region.PROGRAM}
        self.instructions = []
        self.counts = dict.fromkeys(Engine, 0)
        self.written, self.used = {}, {}  # resource -> engine -> its count at the last such access
        self.weight_rows = []  # in the order of the queue
        self.rows_needed = {}  # position of a Conv -> how many rows must have been asked for before it
        self.held = []  # kernels that stay in the queue

        self.ring = (-(-SLOT_WORDS // target.lanes) - 1).bit_length()
        if level == "long":
            self.ring = min(self.ring + 3, (target.bank_words // SLOTS).bit_length() - 1)
        self.slot_words = target.lanes << self.ring
        spare = target.bank_words - (SLOTS << self.ring)
        gaps = sorted(self.pick(0, spare, self.between(0, spare)) for _ in range(SLOTS))
        self.slots = [gap + (index << self.ring) for index, gap in enumerate(gaps)]

    def uses(self, feature, probability=0.35):
        """Whether the next instruction has this feature."""
        distance = LEVELS.index(self.level) - LEVELS.index(feature)
        return distance == 0 or (distance > 0 and self.chance(probability))

    def emit(self, instruction, reads=(), writes=()):
        """Adds the instruction, with the least tokens that order its accesses."""
        engine, tokens = instruction.ENGINE, dict.fromkeys(Engine, 0)
        histories = [self.written.get(item, {}) for item in reads] + [
            self.used.get(item, {}) for item in writes
        ]
        for history in histories:
            for other, count in history.items():
                tokens[other] = max(tokens[other], count if other != engine else 0)
        self.counts[engine] += 1
        for item in (*reads, *writes):
            self.used.setdefault(item, {})[engine] = self.counts[engine]
        for item in writes:
            self.written.setdefault(item, {})[engine] = self.counts[engine]
        self.instructions.append(_with_tokens(instruction, tokens))

    def reserve(self, region, size_bytes, alignment=WORD_BYTES, content=None):
        """Adds noise, or `content`, to a region; often just before a 4 KB boundary."""
        memory = self.memory[region]
        gap = self.between(0, 300) if self.level != "copy" else 0
        if self.uses("transfers", 0.15) and self.chance(0.5):
            gap = (-len(memory) - self.between(1, min(size_bytes, 4000) + 1)) % 4096
        memory += self.rng.bytes(gap + (-len(memory) - gap) % alignment)
        memory += content if content is not None else self.noise(size_bytes)
        return len(memory) - size_bytes

    def noise(self, size_bytes):
        if self.uses("extremes", 0.2) and self.chance(0.6):
            ends = self.pick(
                (0x80,), (0x00,), (0x7F, 0x80), (0x00, 0xFF), (0x00, 0x7F, 0x80, 0xFF), (0, 1, 0xFF)
            )
            return self.rng.choice(np.array(ends, np.uint8), size_bytes).tobytes()
        return self.rng.bytes(size_bytes)

    def filled_slots(self, count):
        """Different slots, all defined."""
        slots = [self.slots[index] for index in self.rng.permutation(SLOTS)[:count]]
        for slot in slots:
            if slot not in self.written:
                offset = self.reserve(Region.INPUT, self.slot_words * WORD_BYTES)
                load = isa.Load(region=Region.INPUT, offset=offset, line_words=self.slot_words, base=slot)
                self.emit(load, writes=[slot])
        return slots

    def dump(self, slot):
        offset = self.reserve(Region.OUTPUT, self.slot_words * WORD_BYTES)
        self.emit(
            isa.Store(region=Region.OUTPUT, offset=offset, line_words=self.slot_words, base=slot), [slot]
        )

    def place(self, slot, counts, innermost=None, plain=False):
        """Fields `base`, `ring`, `start` and steps that give each turn of these loops a word of its own.

        `counts` maps each step's name to its loop's count, outermost first. Step `innermost` is 1.
        """
        names = list(counts) if plain else list(self.rng.permutation(list(counts)))
        names.sort(key=lambda name: name == innermost)
        steps, size, remaining = {}, 1, int(np.prod(list(counts.values())))
        for name in reversed(names):
            step = size
            if not plain and name != innermost and self.chance(0.5):
                step = self.pick(size + self.between(1, 3), -(-size // self.target.lanes) * self.target.lanes)
                step = step if step * remaining <= self.slot_words else size
            size, remaining = size + step * (counts[name] - 1), remaining // counts[name]
            steps[str(name)] = step if plain or name == innermost else step * self.pick(1, 1, 1, -1)
        if plain or self.chance(0.5):
            lowest = sum(min(0, steps[name] * (count - 1)) for name, count in counts.items())
            start = self.between(0, self.slot_words - size) - lowest
            base = self.pick(slot, self.between(0, slot))
            return {
                "base": base,
                "ring": NO_RING,
                "start": start + (slot - base) * self.target.lanes,
                **steps,
            }
        return {**self.ring_in(slot, size), **steps}

    def ring_in(self, slot, words=1):
        ring = self.between((-(-words // self.target.lanes) - 1).bit_length(), self.ring)
        base = slot + self.between(0, (1 << self.ring) - (1 << ring))
        return {"base": base, "ring": ring, "start": self.between(-100_000, 100_000)}

    def factors(self, most, limits):
        """Counts up to `limits`, whose product is at most `most`."""
        counts = [1] * len(limits)
        for index in self.rng.permutation(len(limits)):
            counts[index] = self.between(1, min(limits[index], most))
            most //= counts[index]
        return counts

    def lines(self, slot, most_blocks=4):
        """The feature side of a transfer."""
        limits = (6, most_blocks, 40) if self.level != "long" else (300, most_blocks**4, 2000)
        rows, blocks, line_words = self.factors(self.slot_words, limits)
        fields = self.place(slot, {"row_step": rows, "block_step": blocks, "word": line_words}, "word")
        del fields["word"]
        return {"rows": rows, "blocks": blocks, "line_words": line_words, **fields}

    def ddr_lines(self, region, lines, line_bytes, unit):
        """The DDR side of a transfer."""
        (inner, count), (outer, repeats) = self.pick(
            (("block_bytes", lines["blocks"]), ("row_bytes", lines["rows"])),
            (("row_bytes", lines["rows"]), ("block_bytes", lines["blocks"])),
        )
        strides = {inner: line_bytes + unit * self.pick(0, 0, 1, self.between(2, 40))}
        strides[outer] = strides[inner] * count + unit * self.pick(0, 0, 1, self.between(2, 300))
        size_bytes = strides[outer] * (repeats - 1) + strides[inner] * (count - 1) + line_bytes
        return {"region": region, "offset": self.reserve(region, size_bytes, unit), **strides}

    def readable_region(self):
        return self.pick(Region.INPUT, Region.INPUT, Region.SCRATCH, Region.WEIGHTS, Region.OUTPUT)

    def load(self):
        (slot,) = self.filled_slots(1)
        lines = self.lines(slot)
        ddr = self.ddr_lines(self.readable_region(), lines, lines["line_words"] * WORD_BYTES, WORD_BYTES)
        if self.chance(0.15):  # a broadcast
            ddr[self.pick("row_bytes", "block_bytes")] = 0
        self.emit(isa.Load(**lines, **ddr), writes=[slot])

    def store(self):
        """Sometimes the lines come straight back, as a spilled map does."""
        slot, other = self.filled_slots(2)
        lines = self.lines(slot)
        region = self.pick(Region.SCRATCH, Region.OUTPUT)
        ddr = self.ddr_lines(region, lines, lines["line_words"] * WORD_BYTES, WORD_BYTES)
        area = (region, ddr["offset"])
        self.emit(isa.Store(**lines, **ddr), [slot], [area])
        if self.chance(0.5):
            self.emit(isa.Load(**lines | self.ring_in(other, self.slot_words), **ddr), [area], [other])

    def pixel_fields(self, line_words):
        first, every = self.pick(1, 3, 5, self.between(1, 20)), self.pick(1, 1, 2, 2, 4, self.between(1, 7))
        if self.uses("extremes", 0.1) and line_words < 12:
            first, every = self.between(1, 256), self.between(1, 256)
        room = first + every * (line_words - 1)
        lead = min(self.pick(0, 1, 3, self.between(0, 30)), room - 1)
        pixels = self.pick(room - lead, max(1, room - 2 * lead), self.between(1, room - lead))
        edge = self.chance(0.3)
        return {
            "pixels": 0 if not edge and self.chance(0.1) else pixels,
            **{
                "lead": lead,
                "first": first,
                "every": every,
                "pad": self.between(0, 2**32 - 1),
                "edge": int(edge),
            },
        }

    def load_pixels(self):
        (slot,) = self.filled_slots(1)
        lines, channels = self.lines(slot, most_blocks=2), self.between(1, 4)
        fields = self.pixel_fields(lines["line_words"])
        if fields["first"] <= 128 >= fields["every"] and self.chance(0.3):  # these go two pixels a cycle
            channels = 3
            fields |= {name: 2 * fields[name] for name in ("pixels", "lead", "first", "every")}
        ddr = self.ddr_lines(self.readable_region(), lines, fields["pixels"] * channels, 1)
        self.emit(isa.LoadPixels(channels=channels, **fields, **lines, **ddr), writes=[slot])

    def load_video(self):
        (slot,) = self.filled_slots(1)
        lines = self.lines(slot, most_blocks=1)
        fields = self.pixel_fields(lines["line_words"])
        width = self.pick(*[self.between(1, 200)] * 8, self.between(1, 4), isa.MAX_VIDEO_WIDTH)
        height, interleaved = self.between(1, 20), self.between(0, 1)
        inset = self.between(0, fields["pixels"]) // self.pick(1, 4, 1000)
        picture_pixels = self.pick(*[fields["pixels"] - inset] * 2, self.between(0, fields["pixels"] - inset))
        for axis, source, count in (("x", width, picture_pixels), ("y", height, lines["rows"])):
            step = self.pick(1 << 16, (source << 16) // max(count, 1), self.between(0, 3 << 16))
            fields[f"{axis}_step"] = step
            fields[f"{axis}_start"] = self.pick(
                0, step // 2 - (1 << 15), self.between(-2 << 16, source << 16)
            )
        row_bytes = width + self.pick(0, 0, 1, 6, 37)
        chroma_bytes = -(-width // 2) << interleaved
        chroma_row_bytes = chroma_bytes + self.pick(0, 0, 1, 3)
        for name in ("u_offset", "v_offset"):
            fields[name] = self.reserve(
                Region.INPUT, chroma_row_bytes * ((height - 1) // 2) + chroma_bytes, 1
            )
        video = isa.LoadVideo(
            region=Region.INPUT,
            offset=self.reserve(Region.INPUT, row_bytes * (height - 1) + width, 1),
            row_bytes=row_bytes,
            chroma_row_bytes=chroma_row_bytes,
            channels=3,
            interleaved=interleaved,
            bt709=self.between(0, 1),
            full_range=self.between(0, 1),
            source_width=width,
            source_height=height,
            inset=inset,
            picture_pixels=picture_pixels,
            border=self.between(0, 255),
            **fields,
            **lines,
        )
        self.emit(video, writes=[slot])

    def table(self):
        slot = self.between(0, isa.TABLE_SLOTS - 1)
        if ("table", slot) not in self.written or self.chance(0.5):
            offset = self.reserve(Region.WEIGHTS, isa.TABLE_BYTES, content=draw_table(self))
            self.emit(isa.LoadTable(offset=offset, slot=slot), writes=[("table", slot)])
        return slot

    def take_kernel(self, last):
        """A kernel, new or still in the queue, and the fields that find it there and drop what is done."""
        room = self.target.weight_rows - sum(len(kernel.rows) for kernel in self.held)
        fresh = draw_kernel(self)
        fits = len(fresh.rows) <= room
        if not self.held and (last or not fits or not self.uses("queue") or self.chance(0.3)):
            self.weight_rows += fresh.rows
            return fresh, {"stream": 1}
        if fits and (not self.held or self.chance(0.4)):
            self.weight_rows += fresh.rows
            self.held.append(fresh)
            index = len(self.held) - 1
        else:
            index = self.between(0, len(self.held) - 1)
        kernel, stream = self.held[index], int(index == 0 and self.chance(0.3))
        skip = sum(len(earlier.rows) for earlier in self.held[:index])
        leaving = len(self.held) if last else self.pick(stream, stream, self.between(stream, len(self.held)))
        drop = sum(len(done.rows) for done in self.held[stream:leaving])
        del self.held[:leaving]
        return kernel, {"stream": stream, "weight_skip": skip, "weight_drop": drop}

    def conv(self, last=False):
        kernel, queue = self.take_kernel(last)
        op = replace(kernel.op, **queue, profile_slot=self.counts[Engine.COMPUTE] % self.target.profile_slots)
        src, dst, other = self.filled_slots(3)
        op = draw_window(
            self, op, src, read_once=len(kernel.rows) > self.target.weight_rows + 1 or kernel.slow
        )
        loops = {"plane_step": 2, "block_step": op.blocks, "y_step": op.rows, "x_step": op.width}
        buffers, reads = {"dst": self.place(dst, loops, plain=not self.uses("conflicts"))}, [src]
        if op.operand_use and self.chance(0.25):
            buffers["operand"] = buffers["dst"]
        elif op.operand_use:
            reads.append(self.pick(other, other, src))
            buffers["operand"] = self.place(reads[-1], loops, plain=not self.uses("conflicts"))
            if self.chance(0.3):  # a broadcast; the ring keeps it inside the slot
                buffers["operand"] |= self.ring_in(reads[-1], self.slot_words)
                buffers["operand"] |= dict.fromkeys(
                    self.pick(["x_step"], ["y_step"], ["x_step", "y_step"]), 0
                )
        if op.finish == isa.FinishMode.TABLE:
            op = replace(op, table_slot=self.table())
            reads.append(("table", op.table_slot))
        fields = {
            f"{buffer}_{name}": value for buffer, place in buffers.items() for name, value in place.items()
        }
        self.rows_needed[len(self.instructions)] = len(self.weight_rows)
        self.emit(replace(op, **fields), reads, [dst])
        if self.level != "mixed" or self.chance(0.2):
            self.dump(dst)

    def finish(self):
        if self.held:
            self.conv(last=True)
        for slot in self.slots:
            if slot in self.written:
                self.dump(slot)
        instructions, asked, counts = [], 0, dict.fromkeys(Engine, 0)
        for position, instruction in enumerate(self.instructions):
            needed = self.rows_needed.get(position, 0)
            least = (needed - asked) // 6 + 1
            while asked < needed:
                # The cuts need not fall between layers, and the last may run far ahead.
                rows = self.between(least, 12 * least) if self.uses("queue") else needed - asked
                content = b"".join(self.weight_rows[asked : asked + rows])
                offset = self.reserve(Region.WEIGHTS, len(content), ROW_BYTES, content)
                waits = self.uses("queue") and self.chance(0.2)
                tokens = {engine: self.between(0, count) * waits for engine, count in counts.items()}
                instructions.append(
                    _with_tokens(isa.Weights(offset=offset, rows=len(content) // ROW_BYTES), tokens)
                )
                asked += rows
            instructions.append(instruction)
            counts[instruction.ENGINE] += 1
        memory = {region: bytes(content) for region, content in self.memory.items()}
        return Stream(self.name, self.target, tuple(instructions), memory)


def _with_tokens(instruction, tokens):
    return replace(
        instruction,
        after_load=tokens[Engine.LOAD],
        after_compute=tokens[Engine.COMPUTE],
        after_store=tokens[Engine.STORE],
    )


def random_stream(level, seed, target=SMALL):
    """Low seeds give the shortest streams."""
    b = StreamBuilder(level, seed, target)
    everything = [b.conv] * 5 + [b.load, b.store, b.load_pixels]
    actions, most = {
        "copy": ([lambda: b.filled_slots(1)], 3),
        "transfers": ([b.load, b.store], 8),
        "pixels": ([b.load_pixels], 5),
        "queue": ([b.conv], 10),
        "mixed": (everything, 60),
        "long": (everything, 2),
        "video": ([b.load_video] * 5 + [b.load_pixels, b.load], 4),
    }.get(level, ([b.conv], 4))
    for _ in range(b.between(1, most) if seed > 1 or level == "mixed" else 1):
        b.pick(*actions)()
    return b.finish()
