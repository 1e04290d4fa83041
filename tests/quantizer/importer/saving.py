"""The ways in which users save a model."""

import argparse
import collections
import copy
import zipfile

import numpy as np
import onnx
import pytest
import safetensors.torch
import torch
from torch.jit._freeze import freeze
from torch.jit._script import script
from torch.jit._trace import trace

from qcompile.quantizer.errors import UserError
from qcompile.quantizer.importer import ImportOptions, load_model
from tests.quantizer.importer.models import (
    PIXELS,
    constant,
    onnx_model,
)

SHAPE = (1, 3, 8, 10)


def load(path, **options):
    return load_model(path, ImportOptions(**({"input_shapes": (SHAPE,)} | PIXELS | options)))


def refusal(path, **options):
    with pytest.raises(UserError) as error:
        load(path, **options)
    return str(error.value)


def prefixed(prefix, model):
    return {prefix + key: x for key, x in model.state_dict().items()}


def save_from_gpu(model, path):
    torch.save(model.state_dict(), "cpu.pt")
    with zipfile.ZipFile("cpu.pt") as source, zipfile.ZipFile(path, "w") as copied:
        for name in source.namelist():
            data = source.read(name)
            assert not name.endswith("data.pkl") or b"X\x03\0\0\0cpu" in data
            copied.writestr(name, data.replace(b"X\x03\0\0\0cpu", b"X\x06\0\0\0cuda:1"))


def training_checkpoint(model):
    history = collections.defaultdict(list, loss=[np.float32(0.3)])
    optimizer = torch.optim.Adam(model.parameters())
    extras = {"args": argparse.Namespace(lr=0.1), "recent": collections.deque([1, 2]), "history": history}
    return {"epoch": 3, "model": model.state_dict(), "optimizer": optimizer, "best": np.zeros(2), **extras}


WEIGHT_FILES = {
    "bare": lambda m, path: torch.save(m.state_dict(), path),
    "under state_dict": lambda m, path: torch.save({"state_dict": prefixed("module.", m), "epoch": 1}, path),
    "under model_state_dict": lambda m, path: torch.save({"model_state_dict": m.state_dict()}, path),
    "under another key": lambda m, path: torch.save({"generator": m.state_dict(), "step": 9}, path),
    "training checkpoint": lambda m, path: torch.save(training_checkpoint(m), path),
    "compiled": lambda m, path: torch.save(prefixed("_orig_mod.", m), path),
    "compiled and parallel": lambda m, path: torch.save(prefixed("module._orig_mod.", m), path),
    "in a training wrapper": lambda m, path: torch.save(
        prefixed("model.", m) | {"loss.weight": torch.ones(5)}, path
    ),
    "profiled": lambda m, path: torch.save(m.state_dict() | {"head.total_ops": torch.zeros(1)}, path),
    "from a GPU": save_from_gpu,
    "half": lambda m, path: torch.save(copy.deepcopy(m.half().float()).half().state_dict(), path),
    "bfloat16": lambda m, path: torch.save(copy.deepcopy(m.bfloat16().float()).bfloat16().state_dict(), path),
    "old format": lambda m, path: torch.save(m.state_dict(), path, _use_new_zipfile_serialization=False),
    "safetensors": lambda m, path: safetensors.torch.save_file(m.state_dict(), path),
    "the whole module": torch.save,
}


def example(frames=1):
    return (torch.zeros(frames, *SHAPE[1:]),)


def export(model, path, frames=1, **settings):
    torch.onnx.export(model, example(frames), path, **({"dynamo": False, "input_names": ["x"]} | settings))


def in_training(model):
    """A copy whose statistics stay as they are, however often it is run."""
    model = copy.deepcopy(model).train()
    model.body[1].momentum = 0.0
    return model


def export_with_external_data(model, path):
    export(model, path)
    onnx.save(onnx.load(path, "protobuf"), path, "protobuf", save_as_external_data=True, size_threshold=0)


PROGRAM_FILES = {
    "scripted": lambda m, path: script(m).save(path),
    "scripted in training": lambda m, path: script(in_training(m)).save(path),
    "traced at batch 4": lambda m, path: trace(m, example(4)).save(path),
    "traced in training": lambda m, path: trace(in_training(m), example(), check_trace=False).save(path),
    "frozen": lambda m, path: freeze(script(m)).save(path),
    "exported": lambda m, path: torch.export.save(torch.export.export(m, example()), path),
    "exported at batch 4": lambda m, path: torch.export.save(torch.export.export(m, example(4)), path),
    "exported in training": lambda m, path: torch.export.save(
        torch.export.export(in_training(m), example()), path
    ),
    "exported and decomposed": lambda m, path: torch.export.save(
        torch.export.export(m, example()).run_decompositions(), path
    ),
    **{f"opset {n}": lambda m, path, n=n: export(m, path, opset_version=n) for n in (7, 9, 11, 13, 17, 20)},
    "ONNX from torch.export": lambda m, path: export(m, path, dynamo=True, verbose=False),
    "symbolic batch": lambda m, path: export(m, path, dynamic_axes={"x": {0: "batch"}}),
    "ONNX at batch 4": lambda m, path: export(m, path, 4),
    "ONNX in training": lambda m, path: export(
        in_training(m), path, training=torch.onnx.TrainingMode.TRAINING, do_constant_folding=False
    ),
    "weights listed as inputs": lambda m, path: export(m, path, keep_initializers_as_inputs=True),
    "external data": export_with_external_data,
}


def one_conv(shape=SHAPE, output="y", **weights):
    return onnx_model(
        [("Conv", "x,w", output)], shape, outputs=[output], **({"w": constant(2, 3, 1, 1)} | weights)
    )
