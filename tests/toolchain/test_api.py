import numpy as np
import pytest
import torch
from torch import nn
from torch.utils.data import DataLoader, TensorDataset

import qcompile
from qcompile.quantizer import metrics
from tests.samples import MEAN, STD, photo


def test_a_module_and_loaders(project, tmp_path):
    floats = torch.from_numpy(project.floats)
    stages = []
    model = qcompile.compile(
        project.network,
        "zynq7020",
        tmp_path,
        board="pynq-z2",
        batch=2,
        calib=DataLoader(TensorDataset(floats[:64]), batch_size=16, shuffle=True),
        eval=DataLoader(TensorDataset(floats[64:], torch.from_numpy(project.labels)), batch_size=16),
        mean=MEAN,
        std=STD,
        classes=list("abcdefgh"),
        progress=lambda stage, done, total: stages.append(stage),
    )
    assert {"Calibrating", "Scoring"} <= set(stages)
    assert model.report.evaluation.top1.fp32 == 0.9
    assert model.report.verdict.grade == "good"

    loaded = qcompile.load(tmp_path)
    assert loaded.board.name == "pynq-z2"
    run = loaded.run(floats[64:67], on="emulator")
    assert run.matches_reference and run.outputs["output"].shape == (3, 8)
    assert loaded.run(photo(32, 32, 64)).answers[0][0].name == "abcdefgh"[project.logits[0].argmax()]
    for data in ((floats[64:], project.labels), ((floats[64:], project.labels),)):
        assert loaded.evaluate(*data).top1 == model.report.evaluation.top1


def test_wider_layers_cost_speed_and_win_accuracy(project, tmp_path):
    def report(**options):
        options |= {"calib": project.floats[:64], "eval": project.floats[64:], "mean": MEAN, "std": STD}
        return qcompile.compile(
            project.network, "zynq7020", tmp_path, input_shape=(1, 3, 32, 32), **options
        ).report

    narrow, wide = report(), report(precision="int16")
    mixed = report(precision="mixed", budget=narrow.evaluation.kl / 10)
    assert [each.precision for each in (narrow, mixed, wide)] == ["INT8", "mixed", "INT16"]
    assert wide.evaluation.kl <= mixed.evaluation.kl < narrow.evaluation.kl / 5
    assert mixed.speed.fps < mixed.unpromoted_fps == narrow.speed.fps


class TwoInTwoOut(nn.Module):
    def __init__(self):
        super().__init__()
        self.first, self.second = nn.Conv2d(1, 4, 3), nn.Linear(5, 4)

    def forward(self, features, extra):
        maps = self.first(features).relu()
        return {"file": maps, "a/b:0": maps.mean((2, 3)) + self.second(extra)}


def test_float_inputs_need_no_preprocessing(cli, tmp_path):
    torch.manual_seed(0)
    network, data = TwoInTwoOut(), {"features": torch.randn(32, 1, 8, 8), "extra": torch.randn(32, 5)}
    batches = ({name: values[i : i + 8] for name, values in data.items()} for i in range(0, 32, 8))
    model = qcompile.compile(network, "zynq7010", tmp_path / "m", calib=batches)
    assert model.report.calibration_samples == 32 and not model.report.evaluation.held_out

    np.savez(tmp_path / "x.npz", **data)
    assert cli("run", tmp_path / "m", tmp_path / "x.npz", "--save", tmp_path / "y.npz").status == 0
    saved = np.load(tmp_path / "y.npz")
    for name, expected in network(**data).items():
        assert saved[name].shape == expected.shape
        assert metrics.sqnr_db(expected.detach().numpy(), saved[name]) > 30


def test_an_embedders_features_are_not_classes(project, tmp_path):
    options = {"calib": project.floats[:64], "mean": MEAN, "std": STD, "classes": False}
    qcompile.compile(project.network, "zynq7010", tmp_path, **options)
    model = qcompile.load(tmp_path)
    scores = model.evaluate(project.val)
    assert scores.kl is scores.top1 is None and scores.outputs[0].cosine > 0.999
    assert model.run(photo()).answers == (None,)


def test_a_mistake_is_a_user_error(compiled):
    with pytest.raises(qcompile.UserError, match="cannot run on 'gpu'"):
        qcompile.load(compiled).run(photo(), on="gpu")
