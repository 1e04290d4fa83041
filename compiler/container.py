"""The envelope that every model file shares: a header, a checksum and a table of typed sections."""

import zlib
from collections.abc import Iterable, Mapping, Sequence
from ctypes import sizeof

import numpy as np

from qcompile.compiler.isa import ISA_VERSION
from qcompile.compiler.records import (
    DATA_ALIGNMENT,
    FORMAT_VERSION,
    SECTION_ALIGNMENT,
    FileHeader,
    Magic,
    Record,
    SectionFlag,
    SectionRecord,
    SectionType,
    Span,
)
from qcompile.compiler.targets import Target
from qcompile.quantizer.errors import UserError

MAX_FILE_BYTES = (1 << 32) - 1  # FAT32's limit, and the header's

_CHECKED_FROM = FileHeader.crc.offset + FileHeader.crc.size
_OPTIONAL = (SectionType.DETECTION, SectionType.KNOWN_ANSWER)


class Data(bytearray):
    """A DATA section that is being written."""

    def add(self, content: bytes, count: int) -> Span:
        self.extend(bytes(-len(self) % DATA_ALIGNMENT))
        self.extend(content)
        return Span(len(self) - len(content), count)

    def text(self, text: str) -> Span:
        encoded = text.encode(errors="replace")
        return self.add(encoded + b"\0", len(encoded))

    def numbers(self, values: Sequence[float] | np.ndarray, dtype: str) -> Span:
        array = np.asarray(values, dtype)
        return self.add(array.tobytes(), array.size)

    def records(self, records: Iterable[Record]) -> Span:
        parts = [bytes(record) for record in records]
        return self.add(b"".join(parts), len(parts))


def pack(magic: Magic, target: Target, sections: Mapping[SectionType, bytes]) -> bytes:
    file = bytearray(sizeof(FileHeader) + len(sections) * sizeof(SectionRecord))
    table = b""
    for kind, content in sections.items():
        file += bytes(-len(file) % SECTION_ALIGNMENT)
        flags = 0 if kind in _OPTIONAL else SectionFlag.REQUIRED
        table += bytes(SectionRecord(kind, flags, len(file), len(content)))
        file += content
    if len(file) > MAX_FILE_BYTES:
        raise UserError(f"the model needs a file of {len(file)} bytes, and the limit is 4 GiB")
    header = FileHeader(
        magic, 0, len(file), FORMAT_VERSION, ISA_VERSION, target.code, target.geometry, len(sections)
    )
    file[: sizeof(header) + len(table)] = bytes(header) + table
    header.crc = zlib.crc32(memoryview(file)[_CHECKED_FROM:])
    file[: sizeof(header)] = bytes(header)
    return bytes(file)


def unpack(file: bytes, magic: Magic, name: str) -> tuple[FileHeader, dict[SectionType, bytes]]:
    """Checks a file, called `name` in messages, and returns the sections that this release knows."""
    if len(file) < sizeof(FileHeader):
        raise UserError(f"{name} is cut short, at {len(file)} bytes: copy or compile it again")
    header = FileHeader.from_buffer_copy(file)
    if header.magic != magic:
        raise UserError(f"{name} is damaged, or is not a qcompile {magic.name.lower()} file")
    if header.file_bytes != len(file):
        raise UserError(
            f"{name} is damaged: it has {len(file)} bytes and should have {header.file_bytes}; "
            "copy or compile it again"
        )
    if zlib.crc32(memoryview(file)[_CHECKED_FROM:]) != header.crc:
        raise UserError(f"{name} is damaged: its checksum is wrong; copy or compile it again")
    for field, found, known in (
        ("format version", header.format_version, FORMAT_VERSION),
        ("ISA version", header.isa_version, ISA_VERSION),
    ):
        if found != known:
            raise UserError(f"{name} has {field} {found}, and this qcompile reads {field} {known}")

    sections = {}
    for section in (SectionRecord * header.sections).from_buffer_copy(file, sizeof(header)):
        if section.offset + section.bytes > len(file):
            raise ValueError("a section ends after the file")
        if section.type in tuple(SectionType):
            sections[SectionType(section.type)] = file[section.offset : section.offset + section.bytes]
        elif section.flags & SectionFlag.REQUIRED:
            tag = section.type.to_bytes(4, "little").decode(errors="replace")
            raise UserError(f"{name} needs a later qcompile: it has a section {tag!r}")
    return header, sections
