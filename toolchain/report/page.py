"""`report.html`: one file, with no script and nothing to fetch."""

import base64
import io

import jinja2
from PIL import Image, ImageOps

from qcompile.quantizer.data import Dataset
from qcompile.report import Report, plots, wording

_THUMBNAIL_SIZE = (200, 150)


def _thumbnail(picture: Image.Image) -> str:
    is_tiny = picture.height < _THUMBNAIL_SIZE[1] // 2
    method = Image.Resampling.NEAREST if is_tiny else Image.Resampling.BICUBIC
    content = io.BytesIO()
    ImageOps.contain(picture.convert("RGB"), _THUMBNAIL_SIZE, method).save(content, "JPEG", quality=80)
    return "data:image/jpeg;base64," + base64.b64encode(content.getvalue()).decode()


def render(report: Report, dataset: Dataset) -> str:
    """`dataset` is what was scored. The page shows the samples whose answer changed."""
    environment = jinja2.Environment(
        loader=jinja2.PackageLoader("qcompile.report", "."),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    environment.filters |= {"f": format, "size": wording.size, "figure": wording.figure}
    pictures = {answer.sample: dataset.picture(answer.sample) for answer in report.evaluation.changed}
    has_products = any(layer.macs and layer.cycles for layer in report.speed.layers)
    return environment.get_template("page.html.jinja").render(
        report=report,
        wording=wording,
        thumbnails={sample: _thumbnail(picture) for sample, picture in pictures.items() if picture},
        error_plot=plots.layer_error(report.layers) if report.layers else None,
        roofline_plot=plots.roofline(report.speed) if has_products else None,
    )
