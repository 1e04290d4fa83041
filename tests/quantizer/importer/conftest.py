import sys

import pytest

from tests.quantizer.importer.models import (
    randomised,
)

NET = """
import torch
from torch import nn

class Net(nn.Module):
    def __init__(self):
        super().__init__()
        self.body = nn.Sequential(
            nn.Conv2d(3, 4, 3), nn.BatchNorm2d(4), nn.ReLU(), nn.Dropout(), nn.MaxPool2d(2)
        )
        self.head = nn.Linear(48, 5)

    def forward(self, x, augment: bool = False):
        if augment:
            x = x.flip(3)
        x = self.body(x)
        return self.head(x.view(x.size(0), -1))
"""


@pytest.fixture
def net(tmp_path, monkeypatch):
    """A model of the user's own class, whose file is net.py in the working folder."""
    (tmp_path / "net.py").write_text(NET)
    monkeypatch.chdir(tmp_path)
    monkeypatch.syspath_prepend(tmp_path)
    yield randomised(__import__("net").Net())
    sys.modules.pop("net", None)
