"""The small rows of the speed tables, so that a change which slows every network does not go unseen."""

import pytest

from bench import speed


@pytest.mark.parametrize(
    ("name", "on_rtl"),
    [("zynq7010/lenet5/1", True), ("zynq7020/resnet20/1", False), ("zynq7045/mobilenet_v2/4", False)],
)
def test_a_job_meets_its_goal(name, on_rtl, tmp_path):
    (job,) = speed.jobs_named(name)
    row, passed = speed.measure(job, speed.quantized(job, tmp_path), on_rtl, by_layer=False)
    assert passed, row
