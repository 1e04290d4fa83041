"""Answers drawn on the pictures they are about, and written as images or as a video."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from fractions import Fraction
from pathlib import Path

from PIL import Image, ImageDraw, ImageFont

from qcompile.answers import Guess
from qcompile.compiler.bundle import file_stem
from qcompile.dense import class_colour
from qcompile.folder import replacing_file, replacing_folder
from qcompile.quantizer.data import Dataset, frames, images
from qcompile.quantizer.errors import UserError

_SMALLEST_SIDE = 224  # a smaller picture is enlarged, so that its caption fits
_CAPTION_LINES = 3
_BITS_PER_PIXEL = 0.2  # of a video; the encoders' own default blurs the captions
_STILL_SUFFIXES = (".bmp", ".jpeg", ".jpg", ".png", ".tif", ".tiff", ".webp")
_CODECS = {".avi": "mpeg4", ".mkv": "h264", ".mov": "h264", ".mp4": "h264", ".webm": "libvpx-vp9"}

Sink = Callable[[int, Image.Image], None]


def draw(picture: Image.Image, guesses: Sequence[Guess], box_scale: float = 1) -> Image.Image:
    """`box_scale` is for a picture that has been resized since the boxes were found."""
    zoom = max(1, _SMALLEST_SIDE // max(picture.size))
    canvas = picture.convert("RGB").resize(
        (picture.width * zoom, picture.height * zoom), Image.Resampling.NEAREST
    )
    pen = ImageDraw.Draw(canvas)
    text_size = max(12, max(canvas.size) // 50)
    font = ImageFont.load_default(text_size)
    line_height = round(text_size * 1.4)

    def tag(guess: Guess, left: float, top: float, colour: tuple[int, ...]) -> None:
        text = f" {' '.join(guess.name.split(',')[0].split())} {guess.score:.0%} "
        width = pen.textlength(text, font)
        left, top = max(0, min(left, canvas.width - width)), max(0, top)
        pen.rectangle((left, top, left + width, top + line_height), fill=colour)
        pen.text((left, top + line_height / 2), text, fill="black", font=font, anchor="lm")

    for rank, guess in reversed(list(enumerate(guesses))):  # the best is drawn last, on top
        colour = class_colour(guess.index)
        if guess.box is not None:
            x1, y1, x2, y2 = (zoom * box_scale * edge for edge in guess.box)
            pen.rectangle((x1, y1, max(x1, x2), max(y1, y2)), outline=colour, width=max(2, text_size // 6))
            tag(guess, x1, y1 - line_height, colour)
        elif rank < _CAPTION_LINES:
            tag(guess, 0, rank * line_height, (255, 255, 255))
    return canvas


@contextmanager
def open_sink(path: Path, dataset: Dataset, frames_per_second: Fraction | int) -> Iterator[Sink]:
    """Takes each sample's index and drawn picture. `path` is a video, one image, or a folder for many."""
    suffix = path.suffix.lower()
    if suffix in _CODECS:
        with replacing_file(path) as staged, _video_sink(staged, frames_per_second) as sink:
            yield sink
    elif suffix in _STILL_SUFFIXES:
        if len(dataset) > 1:
            raise UserError(
                f"{path} can hold one picture, and there are {len(dataset)}: give --draw a folder"
            )
        with replacing_file(path) as staged:
            yield lambda _, picture: picture.save(staged)
    elif suffix in images.SUFFIXES | frames.VIDEO_SUFFIXES | frames.RAW_SUFFIXES:
        raise UserError(f"--draw writes a folder, or one of {', '.join((*_STILL_SUFFIXES, *_CODECS))}")
    else:
        digits = len(str(len(dataset) - 1))
        with replacing_folder(path, "drawn pictures") as staged:

            def save(index: int, picture: Image.Image) -> None:
                stem = file_stem(Path(dataset.names[index]).stem)
                picture.save(staged / f"{index:0{digits}}-{stem}.jpg", quality=92)

            yield save


@contextmanager
def _video_sink(path: Path, frames_per_second: Fraction | int) -> Iterator[Sink]:
    av = frames.import_av()
    with av.open(str(path), "w") as container:
        stream = container.add_stream(
            _CODECS[path.suffix.lower()], Fraction(frames_per_second).limit_denominator(1001)
        )
        codec = stream.codec_context
        codec.pix_fmt = "yuv420p"
        codec.colorspace = 5  # BT.601, which is how PyAV converts from RGB

        def encode(index: int, picture: Image.Image) -> None:
            if index == 0:
                codec.width, codec.height = (side + side % 2 for side in picture.size)
                codec.bit_rate = round(codec.width * codec.height * frames_per_second * _BITS_PER_PIXEL)
            container.mux(
                stream.encode(av.VideoFrame.from_image(picture.resize((codec.width, codec.height))))
            )

        yield encode
        container.mux(stream.encode())
