"""The layouts of the records in model files. `c_header.py` turns these classes into C structures.

A released record never changes. The format grows by new section types: a reader skips one that it does not
know, unless the section is marked `REQUIRED`. Fields are little-endian and naturally aligned, with no gaps.
"""

from ctypes import LittleEndianStructure, c_float, c_uint32, c_uint64
from enum import IntEnum

FORMAT_VERSION = 1
SECTION_ALIGNMENT = 256  # so that code and weights are overlay regions where they lie
DATA_ALIGNMENT = 8
ARRAY_ALIGNMENT = 16


def _tag(letters: str) -> int:
    return int.from_bytes(letters.encode(), "little")


def _words(names: str) -> list[tuple[str, type]]:
    return [(name, c_uint32) for name in names.split()]


class Magic(IntEnum):
    PROGRAM = _tag("QCPG")
    WEIGHTS = _tag("QCWT")
    INPUT = _tag("QCIN")
    VIDEO = _tag("QCVD")


class SectionType(IntEnum):
    MODEL = _tag("MODL")  # one ModelRecord
    DATA = _tag("DATA")  # what every Span points into
    CODE = _tag("CODE")  # the PROGRAM region
    WEIGHTS = _tag("WGHT")  # the WEIGHTS region
    DETECTION = _tag("DETC")  # AttributeRecords
    KNOWN_ANSWER = _tag("KNOW")  # one KnownAnswerRecord
    FRAME = _tag("FRAM")  # one FrameRecord
    FRAME_CHECKSUMS = _tag("FCRC")  # a uint32 CRC-32 for each frame of a raw video file


class SectionFlag(IntEnum):
    REQUIRED = 1


class InputKind(IntEnum):
    ARRAY = 0
    PIXELS = 1
    VIDEO = 2
    UNUSED = 3  # an image that no layer reads


class Layout(IntEnum):
    PIXELS = 0
    VIDEO = 1
    BLOCKS = 2


class StepKind(IntEnum):
    SEGMENT = 0
    TO_MAP = 1
    TO_ARRAY = 2
    HOST = 3


class Order(IntEnum):
    CHW = 0
    HWC = 1


class ValueType(IntEnum):
    INTEGER = 0  # int64
    REAL = 1  # float64
    BOOLEAN = 2  # int64, 0 or 1
    TEXT = 3  # a Span of text


class Record(LittleEndianStructure):
    pass


class FileHeader(Record):
    """Starts every file; SectionRecords follow. `crc` is the CRC-32 of every byte after itself."""

    _fields_ = _words("magic crc file_bytes format_version isa_version target geometry sections")


class SectionRecord(Record):
    _fields_ = _words("type flags offset bytes")


class Span(Record):
    """`count` items at `offset` in the DATA section. Text is `count` bytes of UTF-8, then a zero."""

    _fields_ = _words("offset count")


class AttributeRecord(Record):
    """A named setting: one value, or with `sequence` any number."""

    _fields_ = (("name", Span), *_words("type sequence"), ("values", Span))


class ArrayRecord(Record):
    """Float32 values at `offset`: in DATA if `constant`, else in the frame's arena. `shape` is uint32."""

    _fields_ = (("name", Span), ("shape", Span), *_words("elements constant offset"))


class MapRecord(Record):
    """A Placement. `scale` is float64 and `zero_point` int64, one for each channel."""

    _fields_ = (
        ("name", Span),
        *_words("channels height width element layout region"),
        *_words("offset frame_bytes row_bytes block_bytes plane_bytes"),
        ("scale", Span),
        ("zero_point", Span),
    )


class InputRecord(Record):
    """`index` is an array's or, for pixels and video, a map's. `pixels` and `video` are AttributeRecords."""

    _fields_ = (
        ("name", Span),
        ("source_shape", Span),
        *_words("kind index frame_bytes"),
        ("pixels", Span),
        ("video", Span),
    )


class StepRecord(Record):
    """`inputs` (uint32) and `output` index arrays, except for the map of a TO_MAP or TO_ARRAY."""

    _fields_ = (
        *_words("kind order code_offset code_bytes"),
        ("estimated_cycles", c_uint64),
        ("name", Span),
        ("operation", Span),
        ("inputs", Span),
        ("attributes", Span),
        *_words("output reserved"),
    )


class ModelRecord(Record):
    """`outputs` are uint32 array indices; `layers` and `classes` are Spans of text; the rest are records."""

    _fields_ = (
        ("name", Span),
        *_words("batch scratch_bytes input_bytes output_bytes arena_bytes weights_crc"),
        *((name, Span) for name in ("inputs", "outputs", "steps", "maps", "arrays", "layers", "classes")),
    )


class KnownAnswerRecord(Record):
    """`checksums` is a uint32 for each layer."""

    _fields_ = (("checksums", Span), *_words("written_crc"))


class FrameRecord(Record):
    """One frame for a model, in an input file. `inputs` holds a Span of bytes for each of its inputs.

    Column `x` of the model's input is column `x * x_scale + x_offset` of the picture it was made from.
    Boxes are cut to that picture's `width` and `height`, unless those are 0.
    """

    _fields_ = (
        ("name", Span),
        ("inputs", Span),
        *_words("number"),
        *((name, c_float) for name in ("x_scale", "x_offset", "y_scale", "y_offset", "width", "height")),
    )


class OutputRecord(Record):
    """Leads the `elements` float32 values of an output in the file that the firmware writes.

    `model_crc` is the `crc` of the program file, and `frame` the `number` of an input file or the position
    in a video, from 0.
    """

    _fields_ = _words("model_crc frame output elements")


RECORDS: tuple[type[Record], ...] = (
    FileHeader,
    SectionRecord,
    Span,
    AttributeRecord,
    ArrayRecord,
    MapRecord,
    InputRecord,
    StepRecord,
    ModelRecord,
    KnownAnswerRecord,
    FrameRecord,
    OutputRecord,
)
