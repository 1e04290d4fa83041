"""The manual's commands are ones that the command line takes, and its limits are those in the code."""

import re
import shlex
from pathlib import Path

import pytest

from qcompile import video_input
from qcompile.cli import arguments
from qcompile.quantizer import limits
from qcompile.quantizer.data import arrays, images, opening, tables

ROOT = Path(__file__).parents[2]
PAGES = [ROOT / "README.md", *ROOT.glob("docs/*.md"), *ROOT.glob("examples/**/*.md")]


@pytest.mark.parametrize("page", PAGES, ids=lambda page: str(page.relative_to(ROOT)))
def test_commands_parse(page):
    blocks = "".join(re.findall(r"```(?:sh|bash)\n(.*?)```", page.read_text(), re.DOTALL))
    for line in re.findall(r"^qcompile .*", blocks.replace("\\\n", " "), re.MULTILINE):
        assert arguments.parse(shlex.split(line, comments=True)[1:]).handler


def test_the_stated_limits_are_the_real_ones():
    page = (ROOT / "docs" / "limits.md").read_text()
    counts = (
        *(limits.MAX_WEIGHTS, limits.MAX_NODES, limits.MAX_TENSOR_VALUES),
        *(images.MAX_IMAGE_PIXELS, opening.MAX_SAMPLES, video_input.MAX_FRAME_SIDE),
    )
    sizes = (
        f"{n >> 30} GiB" for n in (limits.MAX_FILE_BYTES, limits.MAX_ONNX_BYTES, arrays.MAX_UNPACKED_BYTES)
    )
    for stated in (*(f"{count:,}" for count in counts), *sizes, f"{tables.MAX_TEXT_BYTES >> 20} MB"):
        assert f"| {stated}" in page
