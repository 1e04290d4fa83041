"""Every operator form gives the source's result, and runs where the manual says."""

import numpy as np
import pytest
import torch
import torchvision
from torch import nn
from torch.nn import functional as F

from qcompile.quantizer import float_run, limits
from qcompile.quantizer.graph import Host
from qcompile.quantizer.importer import ImportOptions, load_model
from qcompile.quantizer.importer.source import random_frames
from tests.quantizer.importer import operator_cases as cases
from tests.quantizer.importer.models import (
    PIXELS,
    Call,
    arm_work,
    assert_close,
    assert_matches,
    constant,
    kinds,
    load_onnx,
    onnx_model,
    randomised,
)
from tests.quantizer.importer.operator_cases import chain, conv

pytestmark = pytest.mark.filterwarnings("ignore:Using padding='same'")


def imported(model, shape=(1, 3, 9, 10), **options):
    result = load_model(randomised(model), ImportOptions(input_shapes=(shape,), **(PIXELS | options)))
    assert_matches(result, model)
    return result


@pytest.mark.parametrize("name", cases.ON_OVERLAY)
def test_on_the_overlay(name):
    assert arm_work(imported(*cases.surrounded(cases.ON_OVERLAY[name])).graph) == []


@pytest.mark.parametrize("name", cases.ONNX_MODELS)
def test_onnx_forms_on_the_overlay(name, tmp_path):
    result = load_onnx(cases.ONNX_MODELS[name], tmp_path, **PIXELS)
    assert_matches(result)
    assert arm_work(result.graph) == []


@pytest.mark.parametrize("name", cases.BETWEEN_SEGMENTS)
def test_between_overlay_segments(name):
    graph = imported(*cases.surrounded(cases.BETWEEN_SEGMENTS[name])).graph
    places = {row.layer: row.where for row in limits.placement(graph)}
    assert places["0"] == places["2"] == "overlay"
    assert "the overlay has no unit for it" in {row.why for row in limits.placement(graph)}


@pytest.mark.parametrize(
    ("name", "between"),
    [
        ("padding on one side", ["Conv"]),
        ("constant padding", ["Conv"]),
        ("transposed 4x4, BatchNorm", ["Conv", "Clip", "DepthToSpace"]),
        ("max of infinite padding", ["MaxPool"]),
        ("max of zero padding after ReLU", ["Clip", "MaxPool"]),
        ("max of zero padding", ["Conv", "MaxPool"]),
        ("mean of the flattened map", ["AveragePool"]),
        ("flatten, channels last", ["Conv"]),
        ("view(1, -1)", ["Conv"]),
        ("MatMul and Add", ["Conv"]),
        ("ReLU6 fed 7", ["Clip"]),
        ("x + 3", []),
        ("LeakyReLU(0.3)", ["LeakyRelu"]),
        ("hardswish spelled out", ["Pointwise"]),
        ("mish spelled out", ["Pointwise"]),
        ("SiLU", ["Pointwise"]),
        ("constant per channel", ["Clip"]),
        ("weightless shortcut", ["MaxPool", "Channels"]),
        ("focus", ["Conv"]),
    ],
)
def test_becomes_the_fewest_nodes(name, between):
    assert kinds(imported(*cases.surrounded(cases.ON_OVERLAY[name])).graph) == ["Conv", *between, "Conv"]


def test_the_first_layer_pads_with_the_mean_pixel():
    mean, std = (0.2, 0.4, 0.6), (0.5, 0.25, 0.125)
    first, _ = imported(conv(3, 4, 3, padding=1), mean=mean, std=std, bgr=True).graph.nodes
    assert first.inputs == ("input",)
    np.testing.assert_allclose(first.pad_value, [153, 102, 51], atol=1e-4)


@pytest.mark.parametrize(
    ("preprocess", "before"),
    [
        (lambda x: (x - cases.fixed(3, 1, 1) / 9) / 0.3, []),
        (lambda x: torch.cat([x[:, 2:] * 0.5 + 0.1, x[:, 1:2], x[:, :1] * 2], 1), []),
        (nn.ReplicationPad2d(1), ["Resample", "Resample"]),
    ],
)
def test_preprocessing_inside_the_model_is_folded_too(preprocess, before):
    model = chain(preprocess, conv(3, 4, 3, padding=0 if before else 1))
    assert kinds(imported(model).graph) == [*before, "Conv"]


def test_padding_that_no_pixel_can_stand_for_is_not_folded():
    assert kinds(imported(chain(lambda x: x + 9, conv(3, 4, 3, padding=1))).graph) == ["Conv", "Conv"]


def test_grey_repeated_to_colour_and_an_image_added_to_the_output():
    model = Call(lambda x, a: a(x.repeat(1, 3, 1, 1)) + x, conv(3, 1, 3, padding=1))
    assert arm_work(imported(model, (1, 1, 9, 10)).graph) == []


def test_a_folded_batch_norm_leaves_its_statistics():
    norm = nn.BatchNorm2d(4, eps=0.5)
    layer, _ = imported(chain(conv(3, 4), norm, lambda x: 1 - 2 * x)).graph.nodes
    spread = norm.weight * (norm.running_var / (norm.running_var + 0.5)).sqrt()
    assert_close(layer.norm.mean, 1 - 2 * norm.bias.detach().numpy())
    assert_close(layer.norm.std, 2 * spread.detach().numpy())


def test_nodes_have_the_names_of_the_users_layers():
    block = torchvision.models.resnet.BasicBlock(3, 3)
    names = [node.name for node in imported(nn.Sequential(nn.Sequential(block, block))).graph.nodes]
    assert {"0.0.conv1", "0.0.relu", "0.0.conv2", "0.0.add"} < set(names)
    assert len(set(names)) == len(names)


def test_a_head_is_decoded_on_the_arm_from_the_raw_map():
    def decode(x, head):
        fields = head(x).view(1, 2, 3, 9, 10).permute(0, 1, 3, 4, 2).clone()
        fields[..., :2] = (fields[..., :2].sigmoid() + cases.fixed(9, 10, 2)) * 32
        return fields.flatten(1, 3), fields[..., 2].exp().argmax(1)

    assert set(kinds(imported(Call(decode, conv(3, 6))).graph)[1:]) == {"Host"}


@pytest.mark.parametrize(
    "body",
    [
        cases.BETWEEN_SEGMENTS["layer norm by hand"],
        chain(lambda x: F.interpolate(x.argmax(1, keepdim=True).float(), scale_factor=2)),
    ],
)
def test_statistics_and_class_numbers_are_never_rounded_to_a_map(body):
    graph = imported(chain(conv(3, 8), body)).graph
    assert set(kinds(graph)[1:]) == {"Host"}


def test_a_convolution_on_the_arm_is_announced():
    result = imported(chain(conv(3, 8), nn.Softmax(1), conv(8, 1)))
    assert [node.kind for node in result.graph.nodes if isinstance(node, Host)][:2] == ["softmax", "matmul"]
    assert "convolution 2 runs on the ARM" in result.notes[0]


def test_rows_that_nms_does_not_fill_gather_zeros(tmp_path):
    nodes = [
        ("Split", "x,sizes", "boxes,columns", {"axis": 2}),
        ("Transpose", "columns", "scores", {"perm": [0, 2, 1]}),
        ("NonMaxSuppression", "boxes,scores,most,overlap,least", "rows"),
        ("Gather", "rows,two", "kept", {"axis": 1}),
        ("Gather", "boxes,kept", "y", {"axis": 1}),
        ("Gather", "rows,both", "pairs", {"axis": 1}),
        ("Squeeze", "scores,first", "table"),
        ("GatherND", "table,pairs", "z"),
    ]
    settings = {"most": [12], "overlap": np.float32([0.1]), "least": np.float32([0.3])}
    model = onnx_model(
        nodes, (1, 20, 6), outputs="yz", sizes=[4, 2], two=2, both=[1, 2], first=[0], **settings
    )
    result = load_onnx(model, tmp_path)
    assert_matches(result)
    boxes = float_run.run(result.graph, random_frames(result.graph, 2))["y"]
    assert boxes.shape == (2, 1, 24, 4)
    assert boxes[:, 0, 0].all() and not boxes[:, 0, -1].any()


def test_one_error_lists_every_layer_that_cannot_be_compiled(capfd):
    model = nn.Sequential(
        conv(3, 4),
        Call(lambda x: x.cumsum(1)),
        Call(lambda x, a: a(x[:, None])[:, 0], nn.Conv3d(1, 1, 1)),
        Call(torch.lgamma),
        Call(lambda x: x.nonzero()),
    )
    with pytest.raises(limits.UnsupportedModel) as refusal:
        imported(model)
    found = [(problem.layer, problem.operator) for problem in refusal.value.problems]
    assert found == [("1", "CumSum"), ("2.layers.0", "Conv"), ("3", "lgamma"), ("4", "NonZero")]
    assert limits.SPATIAL_RANK.advice in str(refusal.value)
    assert capfd.readouterr() == ("", "")


def test_an_attribute_that_is_not_implemented_is_refused(tmp_path):
    model = onnx_model([("Conv", "x,w", "y", {"sparkle": 1})], (1, 3, 4, 4), w=constant(2, 3, 1, 1))
    with pytest.raises(limits.UnsupportedModel, match="sparkle"):
        load_onnx(model, tmp_path, **PIXELS)
