import json
from dataclasses import replace
from html.parser import HTMLParser

import pytest

import qcompile
from qcompile.answers import Guess
from qcompile.evaluation import Change, ChangedAnswer, Evaluation, OutputScore
from qcompile.quantizer.data import open_dataset
from qcompile.report import gallery, page
from qcompile.report.verdict import judge
from tests.samples import MEAN, STD

HOSTILE = '"><script>x</script>$\\frac$'


class Page(HTMLParser):
    def __init__(self, source):
        super().__init__()
        self.tags, self.links, self.text = [], [], ""
        self.feed(source)

    def handle_starttag(self, tag, attributes):
        self.tags.append(tag)
        self.links += [value for name, value in attributes if name.endswith(("src", "href"))]

    def handle_data(self, data):
        self.text += data


def test_the_page_is_offline_and_has_the_jsons_figures(compiled):
    shown, figures = (
        Page((compiled / "report.html").read_text()),
        json.loads((compiled / "report.json").read_text()),
    )
    assert all(link.startswith(("#", "data:")) for link in shown.links)
    assert shown.tags.count("svg") == 2
    assert shown.text.index(figures["verdict"]["headline"]) < shown.text.index("Error by layer")
    assert f"{figures['speed']['fps']:,.0f} fps" in shown.text
    for layer in figures["layers"]:
        assert f"{layer['alone_db']:.1f}" in shown.text and f"{layer['cumulative_db']:.1f}" in shown.text
    assert figures["advice"] and all("--" in line and line in shown.text for line in figures["advice"])


def test_names_stay_text(project, tmp_path):
    options = {"calib": project.floats, "input_shape": (1, 3, 32, 32), "mean": MEAN, "std": STD}
    model = qcompile.compile(project.network, "zynq7010", tmp_path, **options)
    report, guess = model.report, Guess(0, HOSTILE, 0.5)
    answer = ChangedAnswer(0, HOSTILE, HOSTILE, guess, guess, 1.0)
    report = replace(
        report,
        model=HOSTILE,
        notes=(f"--pin {HOSTILE}=int16",),
        layers=tuple(replace(layer, name=HOSTILE) for layer in report.layers),
        speed=replace(
            report.speed, layers=tuple(replace(layer, name=HOSTILE) for layer in report.speed.layers)
        ),
        evaluation=replace(report.evaluation, changed=(answer,), changed_count=1),
    )
    thumbnails = gallery.thumbnails(report.evaluation, open_dataset(project.val, model.program.inputs))
    shown = Page(page.render(report, thumbnails, []))
    assert "script" not in shown.tags and HOSTILE in shown.text
    assert shown.tags.count("img") == 1
    assert "calibration samples, which are not a test" in shown.text


@pytest.mark.parametrize(
    ("figures", "sqnr_db", "grade"),
    [
        ({"kl": 0.002, "agreement": 0.99}, 10, "good"),
        ({"kl": 0.2, "agreement": 0.8}, 30, "degraded"),
        ({"kl": 5, "agreement": 0.0}, 30, "collapsed"),
        ({"kl": 0.002, "agreement": 0.9, "top1": Change(0.8, 0.75, (-0.07, -0.03))}, 30, "degraded"),
        ({"kl": 0.002, "agreement": 0.9, "top1": Change(0.8, 0.75, (-0.12, 0.02))}, 30, "good"),
        ({"kl": 0.5, "agreement": 0.3, "top1": Change(0.8, 0.3, (-0.6, -0.4))}, 30, "collapsed"),
        (
            {"kl": 5, "agreement": 0.0, "top1": Change(0, 0, (-0.001, 0.001)), "warnings": ("chance",)},
            1,
            "collapsed",
        ),
        ({"kl": 5, "agreement": 0.99}, 45, "good"),
        ({"kl": 1e-5, "agreement": 0.1}, 1, "collapsed"),
        ({"box_agreement": 0.1}, 30, "collapsed"),
        ({}, 15, "degraded"),
        ({}, 40, "good"),
    ],
)
def test_the_verdict(figures, sqnr_db, grade):
    outputs = (OutputScore("y", sqnr_db, 1, 1, 0),)
    assert judge(Evaluation(100, True, outputs, 1, 1, **figures)).grade == grade
