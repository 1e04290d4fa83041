"""`report.html`: one file, with no script and nothing to fetch."""

from collections.abc import Mapping, Sequence

import jinja2

from qcompile.report import Report, plots, wording
from qcompile.report.gallery import Comparison


def render(report: Report, thumbnails: Mapping[int, str], comparisons: Sequence[Comparison]) -> str:
    environment = jinja2.Environment(
        loader=jinja2.PackageLoader("qcompile.report", "."),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    environment.filters |= {"f": format, "size": wording.size, "figure": wording.figure}
    has_products = any(layer.macs and layer.cycles for layer in report.speed.layers)
    return environment.get_template("page.html.jinja").render(
        report=report,
        wording=wording,
        thumbnails=thumbnails,
        comparisons=comparisons,
        error_plot=plots.layer_error(report.layers) if report.layers else None,
        roofline_plot=plots.roofline(report.speed) if has_products else None,
    )
