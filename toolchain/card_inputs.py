"""Turns users' images, arrays and videos into the files that the firmware reads."""

import shutil
import zlib
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from itertools import count, islice
from pathlib import Path

import numpy as np

from qcompile.compiler import bundle
from qcompile.compiler.container import MAX_FILE_BYTES
from qcompile.compiler.program import Program
from qcompile.quantizer.data import Dataset, frames, open_dataset
from qcompile.quantizer.errors import UserError
from qcompile.quantizer.graph import Video
from qcompile.sim.card import files

Progress = Callable[[str, int, int], None]

_BATCH_BYTES = 16 << 20
_LOG_BYTES_PER_FRAME = 4096


@dataclass(frozen=True, eq=False)
class Feed:
    """Samples for one model or, with `video_name`, a film that every model that takes video is shown."""

    program: Program
    dataset: Dataset
    video_name: str = ""

    @property
    def frame_bytes(self) -> int:
        return sum(bundle.input_frame_bytes(self.program, spec) for spec in self.program.inputs)

    @property
    def result_bytes(self) -> int:
        saved = 0 if self.video_name else files.output_bytes(self.program)
        return len(self.dataset) * (saved + _LOG_BYTES_PER_FRAME)


def _video(program: Program) -> Video | None:
    return program.inputs[0].video if len(program.inputs) == 1 else None


def _projector(programs: Sequence[Program]) -> Program:
    """The model that sees most of the frame. A film of another size is fitted to that part."""
    videos = {program.name: video for program in programs if (video := _video(program))}
    whole = (0, 0, 0, 0)
    if len({replace(video, crop=whole, picture=whole, border=0) for video in videos.values()}) > 1:
        raise UserError(
            f"{' and '.join(videos)} take frames of different formats, so they cannot share a video: "
            "compile them with the same --video options"
        )
    return max(programs, key=lambda each: videos[each.name].crop[2] * videos[each.name].crop[3])


def open_feeds(programs: Sequence[Program], paths: Sequence[Path]) -> tuple[list[Feed], list[str]]:
    """Each path goes to every model that can take it. Also returns notes on those that cannot."""
    feeds, notes = [], []
    for path in paths:
        is_film = path.suffix.lower() in frames.VIDEO_SUFFIXES | frames.RAW_SUFFIXES
        viewers = [program for program in programs if is_film and _video(program)]
        takers = [(program, "") for program in programs if program not in viewers]
        if viewers:
            takers.append((_projector(viewers), bundle.file_stem(path.stem)))
        refusals = {}
        for program, video_name in takers:
            try:
                feeds.append(Feed(program, open_dataset(path, program.inputs, labels=False), video_name))
            except UserError as error:
                refusals[program.name] = error
        if len(refusals) == len(takers):
            raise next(iter(refusals.values()))
        notes += [f"{name} does not get {path}: {error}" for name, error in refusals.items()]
    for program in programs:
        stills = sum(len(feed.dataset) for feed in feeds if feed.program is program and not feed.video_name)
        if stills > files.MAX_INPUTS:
            raise UserError(f"a card holds {files.MAX_INPUTS:,} inputs for a model, and these are {stills:,}")
    if not paths:
        notes.append("The card has no inputs, so the firmware only tests and times the models: add --input")
    return feeds, notes


def check_room(feeds: Sequence[Feed], folder: Path) -> None:
    needed, free = sum(len(feed.dataset) * feed.frame_bytes for feed in feeds), shutil.disk_usage(folder).free
    if needed > free:
        raise UserError(
            f"the inputs need {needed / 1e6:,.0f} MB as raw pixels, and {free / 1e6:,.0f} MB is free"
        )


def _samples(feed: Feed, tick: Callable[[], None]) -> Iterator[dict[str, np.ndarray]]:
    for batch in feed.dataset.batches(max(1, _BATCH_BYTES // feed.frame_bytes)):
        for rows in zip(*batch.values(), strict=True):
            tick()
            yield dict(zip(batch, rows, strict=True))


def _origin(feed: Feed, index: int) -> files.Origin:
    size = feed.dataset.picture_size(index) if feed.program.detection else None
    if size is None:
        return files.Origin()
    fit = frames.locate(size[::-1], next(spec for spec in feed.program.inputs if spec.pixels))
    across, down = size[0] / fit.width, size[1] / fit.height
    return files.Origin(across, -fit.left * across, down, -fit.top * down, *size)


def _write_film(feed: Feed, samples: Iterator[dict[str, np.ndarray]], card: Path) -> None:
    """Past FAT32's limit, it goes on in another file."""
    most_frames = MAX_FILE_BYTES // feed.frame_bytes
    stems = (f"{feed.video_name}_{number:03}" if number > 1 else feed.video_name for number in count(1))
    for _ in range(0, len(feed.dataset), most_frames):
        taken = {path.stem.lower() for path in card.glob("*" + files.VIDEO_SUFFIX)}
        path = card / (next(stem for stem in stems if stem.lower() not in taken) + files.VIDEO_SUFFIX)
        checksums = []
        with path.open("wb") as file:
            for sample in islice(samples, most_frames):
                frame = sample[feed.program.inputs[0].name].tobytes()
                file.write(frame)
                checksums.append(zlib.crc32(frame))
        files.write_video_checksums(path, feed.program.target, checksums)


def write_feeds(feeds: Sequence[Feed], card: Path, progress: Progress | None) -> None:
    total, done = sum(len(feed.dataset) for feed in feeds), count(1)
    numbers = {feed.program.name: count() for feed in feeds}

    def tick() -> None:
        if progress:
            progress("Writing the inputs", next(done), total)

    for feed in feeds:
        if feed.video_name:
            _write_film(feed, _samples(feed, tick), card)
            continue
        folder = card / bundle.file_stem(feed.program.name)
        for index, sample in enumerate(_samples(feed, tick)):
            name, number = Path(feed.dataset.names[index]), next(numbers[feed.program.name])
            shown = name.name if name.is_absolute() else name.as_posix()
            files.write_input(folder, feed.program, number, shown, sample, _origin(feed, index))
