"""Small models, one for each operator form that has broken some toolchain. A new case is one line.

A body takes a map of 8 channels, 9 rows and 10 columns. `surrounded` puts a convolution on each side of it.
"""

import numpy as np
import torch
from torch import nn
from torch.nn import functional as F

from tests.quantizer.importer.models import Call, constant, onnx_model, randomised

C, H, W = 8, 9, 10


def conv(inputs=C, outputs=C, kernel=1, **settings):
    return nn.Conv2d(inputs, outputs, kernel, **settings)


def chain(*steps):
    return nn.Sequential(*(step if isinstance(step, nn.Module) else Call(step) for step in steps))


def fixed(*shape):
    return torch.from_numpy(constant(*shape))


def shuffled(x, groups):
    frames, channels, height, width = x.shape
    return x.view(frames, groups, channels // groups, height, width).transpose(1, 2).reshape(x.shape)


def focus(x):
    return torch.cat([x[..., i:8:2, j::2] for j in (0, 1) for i in (0, 1)], 1)


def as_map(x):
    return x[:, :, None, None]


class Swish(torch.autograd.Function):
    @staticmethod
    def forward(context, x):
        return x * x.sigmoid()


def split_attention(x, gates):
    groups = x.view(1, 2, C // 2, H, W)
    return (groups * gates(groups.sum(1).mean((2, 3), keepdim=True)).view(1, 2, -1, 1, 1).sigmoid()).sum(1)


def unpooled(x, layer):
    pooled, positions = F.max_pool2d(x, 2, return_indices=True)
    return F.max_unpool2d(layer(pooled), positions, 2, output_size=x.shape)


def layer_norm_by_hand(x):
    centred = x - x.mean(1, keepdim=True)
    return centred / (centred.pow(2).mean(1, keepdim=True) + 1e-6).sqrt()


CONVOLUTIONS = {
    "same padding, even kernel": conv(kernel=2, padding="same"),
    "same padding, dilated": conv(kernel=3, padding="same", dilation=2),
    "padding on one side": chain(nn.ZeroPad2d((0, 1, 0, 1)), conv(kernel=3, stride=2)),
    "dilation": conv(kernel=3, padding=(2, 1), dilation=(2, 3)),
    "1x7 kernel": conv(kernel=(1, 7), padding=(0, 3)),
    "9x9 kernel": conv(kernel=9, padding=4),
    "groups of 4": conv(C, 12, 3, groups=4, padding=1),
    "depth multiplier": conv(C, 2 * C, 3, groups=C, stride=2),
    "replicate padding": conv(kernel=3, padding=1, padding_mode="replicate"),
    "reflect padding": conv(kernel=3, padding=2, padding_mode="reflect"),
    "circular padding": conv(kernel=3, padding=1, padding_mode="circular"),
    "constant padding": chain(nn.ConstantPad2d(1, 0.25), conv(kernel=3)),
    "two paddings": chain(nn.ConstantPad2d(1, 0.25), nn.ZeroPad2d((1, 0, 0, 2)), conv(kernel=3, padding=1)),
    "transposed 2x2": nn.ConvTranspose2d(C, 5, 2, 2),
    "transposed 4x4, BatchNorm": chain(nn.ConvTranspose2d(C, 5, 4, 2, 1), nn.BatchNorm2d(5), nn.ReLU()),
    "transposed, cropped": chain(nn.ConvTranspose2d(C, 5, 3, 2, 1), nn.BatchNorm2d(5)),
    "transposed, grouped": nn.ConvTranspose2d(C, 6, (3, 2), (2, 3), (1, 0), (1, 2), 2, dilation=(1, 2)),
    "transposed, stride 1": nn.ConvTranspose2d(C, 5, 3),
    "rows and columns swapped": chain(
        lambda x: x.mT,
        *(conv(kernel=(2, 3), stride=(1, 2), padding=(1, 0)), nn.ReLU(), nn.AvgPool2d((3, 1), 1, (1, 0))),
        lambda x: x.mT,
    ),
    "1-D": chain(
        lambda x: x[:, :, 0],
        *(nn.Conv1d(C, 6, 3, padding=2, dilation=2), nn.BatchNorm1d(6), nn.ReLU(), nn.MaxPool1d(2)),
        *(nn.ConvTranspose1d(6, 4, 4, 2, 1), nn.AvgPool1d(3, 1, 1), lambda x: x[:, :, None]),
    ),
}
POOLS = {
    "max of negatives": chain(lambda x: x - 5, nn.MaxPool2d(3, 2, 1)),
    "max, ceil_mode on 6x6": chain(lambda x: x[..., :6, :6], nn.MaxPool2d(3, 2, ceil_mode=True)),
    "max, ceil_mode past the padding": nn.MaxPool2d(2, 2, 1, ceil_mode=True),
    "max, stride 1": nn.MaxPool2d(2, 1),
    "max, dilated": nn.MaxPool2d(2, 1, dilation=2),
    "max of zero padding": chain(lambda x: x - 0.5, nn.ZeroPad2d((0, 1, 0, 1)), nn.MaxPool2d(2, 1)),
    "max of zero padding after ReLU": chain(nn.ReLU(), nn.ZeroPad2d((0, 1, 0, 1)), nn.MaxPool2d(2, 1)),
    "max of infinite padding": chain(nn.ConstantPad2d((0, 1, 0, 1), -torch.inf), nn.MaxPool2d(2, 1)),
    "average, padding counted": nn.AvgPool2d(3, 2, 1),
    "average, padding not counted": nn.AvgPool2d(3, 2, 1, count_include_pad=False),
    "average, ceil_mode": nn.AvgPool2d(3, 2, 1, ceil_mode=True),
    "global average of 7x7": chain(lambda x: x[..., :7, :7] + 3, nn.AdaptiveAvgPool2d(1)),
    "global average of 7x11": chain(lambda x: F.pad(x[..., :7, :], (0, 1)) + 3, nn.AdaptiveAvgPool2d(1)),
    "global max": nn.AdaptiveMaxPool2d(1),
    "mean of both axes": chain(lambda x: as_map(x.mean((2, 3)))),
    "mean of the flattened map": chain(lambda x: as_map(x.flatten(2).mean(-1))),
    "mean of one axis, then the other": chain(lambda x: as_map(x.mean(3).mean(2))),
    "sum and max of one axis": chain(lambda x: x.sum(2, keepdim=True) + x.amax(3, keepdim=True)),
    "adaptive average": nn.AdaptiveAvgPool2d((4, 3)),
    "adaptive average that enlarges": nn.AdaptiveAvgPool2d((12, None)),
    "adaptive max": nn.AdaptiveMaxPool2d((4, 3)),
    "average with its own divisor": nn.AvgPool2d(3, 2, 1, count_include_pad=False, divisor_override=5),
    "power average": nn.LPPool2d(2, 2),
}
LINEAR_LAYERS = {
    "flatten of 2x2x3": chain(conv(C, 3, (8, 9)), nn.ReLU(), nn.Flatten(), nn.Linear(12, 5), as_map),
    "flatten, channels last": chain(
        lambda x: x.permute(0, 2, 3, 1).flatten(1), nn.Linear(C * H * W, 5), as_map
    ),
    "view(1, -1)": chain(lambda x: x.view(1, -1), nn.Linear(C * H * W, 5), nn.BatchNorm1d(5), as_map),
    "MatMul and Add": chain(lambda x: as_map(x.flatten(1) @ fixed(C * H * W, 5) + fixed(5))),
    "linear on channels": chain(
        lambda x: x.permute(0, 2, 3, 1), nn.Linear(C, 5), nn.GELU(), lambda x: x.permute(0, 3, 1, 2)
    ),
    "einsum": chain(lambda x: torch.einsum("bchw,oc->bohw", x, fixed(5, C))),
    "spectral norm": nn.utils.parametrizations.spectral_norm(conv()),
    "joined pools": chain(
        lambda x: torch.cat([x.mean((2, 3)), x.amax((2, 3))], 1), nn.Linear(2 * C, 5), as_map
    ),
}
ACTIVATIONS = {
    "ReLU6 fed 7": chain(lambda x: x * 4 + 5, nn.ReLU6()),
    "LeakyReLU(0.3)": nn.LeakyReLU(0.3),
    "PReLU": nn.PReLU(C),
    "after depthwise": chain(conv(kernel=3, groups=C), nn.ReLU()),
    "ReLU, then BatchNorm": chain(nn.ReLU(), nn.BatchNorm2d(C), conv(kernel=3, padding=1)),
    "x + 3": chain(lambda x: x + 3.0),
    "three readers": Call(lambda x, a, b: a(x) + b(x).relu() + x, conv(), conv(kernel=3, padding=1)),
    "hardswish spelled out": chain(lambda x: x * F.relu6(x + 3) / 6),
    "mish spelled out": chain(lambda x: x * torch.tanh(torch.log(1 + x.exp()))),
    "an autograd function": chain(Swish.apply),
    "threshold and hyperbolas": chain(nn.Threshold(0.1, -0.2), lambda x: x.sinh() - x.cosh() * x.expm1()),
    "where": chain(lambda x: torch.where(x > 0.1, x, 0.2 * x * x)),
    **{
        layer.__name__: layer()
        for layer in (
            nn.SiLU,
            nn.Hardswish,
            nn.Hardsigmoid,
            nn.Sigmoid,
            nn.Tanh,
            nn.ELU,
            nn.Mish,
            nn.Softplus,
        )
    },
}
ARITHMETIC = {
    "subtract": Call(lambda x, a: x - a(x), conv()),
    "subtract from a mean": chain(lambda x: x.mean((2, 3), keepdim=True) - x),
    "add to itself": chain(lambda x: x + x),
    "multiply": Call(lambda x, a: x * a(x), conv()),
    "channel gate": Call(lambda x, a: a(x.mean((2, 3), keepdim=True)).sigmoid() * x, conv()),
    "gate from a linear layer": Call(lambda x, a: x * as_map(a(x.mean((2, 3))).sigmoid()), nn.Linear(C, C)),
    "expanded gate": Call(lambda x, a: x * a(x.mean((2, 3), keepdim=True)).expand_as(x), conv()),
    "split attention": Call(split_attention, conv(C // 2, C)),
    "sum of a stack": Call(lambda x, a: torch.stack([x, a(x), x.relu()]).sum(0), conv()),
    "mean of the channels": chain(lambda x: x.mean(1, keepdim=True)),
    "larger and smaller of two": Call(lambda x, a: torch.min(*torch.max(x, a(x)).chunk(2, 1)), conv()),
    "spatial gate": Call(lambda x, a: x * a(x).sigmoid(), conv(C, 1)),
    "row and column gates": chain(lambda x: x * x.mean(3, keepdim=True).sigmoid() * x.mean(2, keepdim=True)),
    "constant per channel": chain(lambda x: (fixed(C, 1, 1) - x.relu()) / (fixed(C, 1, 1).abs() + 1)),
    "constant per pixel": chain(lambda x: x * fixed(H, W) + fixed(C, H, W)),
    "BatchNorm of a concat": Call(
        lambda x, a, n: n(torch.cat([x, a(x)], 1)).relu(), conv(), nn.BatchNorm2d(16)
    ),
}
MOVES = {
    "concat": Call(lambda x, a: torch.cat([a(x), x, x.relu()], 1), conv(C, 3)),
    "concat with zeros": chain(lambda x: torch.cat([torch.zeros_like(x), x], 1)),
    "concat with coordinates": chain(lambda x: torch.cat([x, fixed(1, 2, H, W)], 1)),
    "concat of a crop": Call(lambda x, a: torch.cat([x[..., 1:-1, 1:-1], a(x)], 1), conv(kernel=3)),
    "split": chain(lambda x: x.split([3, 5], 1)[1], lambda x: x[:, :2] * x[:, 3:].sigmoid()),
    "strided slice": chain(lambda x: x[:, 1::2, 1::3, ::2]),
    "flip": chain(lambda x: x.flip(1, 3)),
    "weightless shortcut": chain(lambda x: F.pad(x[:, :, ::2, ::2], (0, 0, 0, 0, 4, 4))),
    "channel shuffle": Call(lambda x, a: shuffled(torch.cat([x[:, ::2], a(x)], 1), 2), conv(C, 4)),
    "ChannelShuffle": chain(nn.ReLU(), nn.ChannelShuffle(2)),
    "axes moved and back": chain(lambda x: x.movedim(1, -1).relu().movedim(-1, 1)),
    "a crop that rounds sizes": chain(lambda x: x[..., round(x.shape[2] / 4) :, : round(x.size(3) / 2)]),
    "nearest-exact": nn.Upsample(scale_factor=1.7, mode="nearest-exact"),
    "area": nn.Upsample((4, 3), mode="area"),
    "antialiased": chain(lambda x: F.interpolate(x, (4, 7), mode="bilinear", antialias=True)),
    "pixel shuffle": chain(nn.ReLU(), nn.PixelShuffle(2)),
    "pixel shuffle, padded": chain(nn.PixelShuffle(2), nn.PReLU(2), nn.ReplicationPad2d(1)),
    "pixel unshuffle": chain(lambda x: x[:, :, :8], nn.PixelUnshuffle(2)),
    "focus": chain(focus),
    "nearest, twice the size": nn.Upsample(scale_factor=2),
    "nearest, to any size": nn.Upsample((7, 23)),
    "bilinear": nn.Upsample(scale_factor=2, mode="bilinear"),
    "bilinear, corners aligned": nn.Upsample((20, 7), mode="bilinear", align_corners=True),
    "bilinear from one pixel": chain(nn.AdaptiveAvgPool2d(1), nn.Upsample((4, 5), mode="bilinear")),
}
SIZES = {
    **{f"{n} channels": chain(conv(C, n), nn.ReLU(), conv(n, n, 3, padding=1)) for n in (1, 3, 15, 17)},
    "255 channels": conv(C, 255),
    "1x1 map": chain(conv(kernel=(H, W)), nn.ReLU(), conv(kernel=3, padding=1)),
    "one filter larger than the weight buffer": chain(
        conv(C, 160), nn.ReLU(), conv(160, 2, 9, padding=(0, 1))
    ),
    "rows across 4 KB": chain(nn.Upsample((3, 300)), conv(kernel=3, padding=1)),
}
ON_OVERLAY = CONVOLUTIONS | POOLS | LINEAR_LAYERS | ACTIVATIONS | ARITHMETIC | MOVES | SIZES

BETWEEN_SEGMENTS = {
    "softmax over channels": nn.Softmax(1),
    "layer norm": chain(lambda x: x.permute(0, 2, 3, 1), nn.LayerNorm(C), lambda x: x.permute(0, 3, 1, 2)),
    "layer norm by hand": chain(layer_norm_by_hand),
    "RMS norm": chain(lambda x: x.permute(0, 2, 3, 1), nn.RMSNorm(C), lambda x: x.permute(0, 3, 1, 2)),
    "quarter turn": chain(lambda x: x[..., :H], lambda x: x + x.rot90(3, (2, 3))),
    "unpooling": Call(unpooled, conv()),
    "group norm": nn.GroupNorm(2, C),
    "local response norm": nn.LocalResponseNorm(3, alpha=0.5),
    "transpose": chain(lambda x: x.transpose(1, 2)),
    "concat of rows": Call(lambda x, a: torch.cat([x, a(x)], 2), conv()),
    "bicubic": nn.Upsample(scale_factor=2, mode="bicubic"),
    "divide": Call(lambda x, a: x / (a(x).abs() + 1), conv()),
    "channel statistics": chain(lambda x: torch.cat([x.mean(1, keepdim=True), x.amax(1, keepdim=True)], 1)),
    "softmax gate": chain(lambda x: x * as_map(x.mean((2, 3)).softmax(1))),
    "attention": chain(lambda x: x.flatten(2), lambda x: ((x @ x.mT / 9).softmax(2) @ x).view(1, C, H, W)),
}


def surrounded(body):
    """The model and its input's shape."""
    channels = body.eval()(torch.zeros(1, C, H, W)).shape[1]
    return randomised(nn.Sequential(conv(3, C, 3, padding=1), body, conv(channels, 4))), (1, 3, H, W)


def _onnx_conv(kernel, **attributes):
    nodes = [("Conv", "x,w", "a"), ("Conv", "a,v", "y", attributes)]
    return onnx_model(nodes, (1, 3, H, W), w=constant(C, 3, 1, 1), v=constant(5, C, kernel, kernel))


ONNX_MODELS = {
    "pads [0, 0, 1, 1]": _onnx_conv(3, pads=[0, 0, 1, 1], strides=[2, 2]),
    "SAME_UPPER at stride 2": _onnx_conv(4, auto_pad="SAME_UPPER", strides=[2, 2]),
    "SAME_LOWER at stride 2": _onnx_conv(4, auto_pad="SAME_LOWER", strides=[2, 2]),
    "Gemm with a [1, N] bias": onnx_model(
        [("Flatten", "x", "a"), ("Gemm", "a,w,b", "y", {"alpha": 0.5, "beta": 2.0})],
        (1, 3, 2, 2),
        w=constant(12, 5),
        b=constant(1, 5),
    ),
    "Keras classifier": onnx_model(
        [
            ("Mul", "x,gain", "scaled"),
            ("Sub", "scaled,mean", "centred"),
            ("Transpose", "centred", "a", {"perm": [0, 3, 1, 2]}),
            ("Conv", "a,w", "b", {"auto_pad": "SAME_UPPER", "strides": [2, 2]}),
            ("Transpose", "b", "c", {"perm": [0, 2, 3, 1]}),
            ("Relu", "c", "d"),
            ("Mul", "d,gamma", "e"),
            ("Add", "e,gamma", "f"),
            ("Shape", "f", "shape"),
            ("Cast", "shape", "shape32", {"to": 6}),
            ("Slice", "shape32,zero,one", "batch"),
            ("Concat", "batch,rest", "flat32", {"axis": 0}),
            ("Cast", "flat32", "flat", {"to": 7}),
            ("Reshape", "f,flat", "g"),
            ("MatMul", "g,dense", "y"),
        ],
        ("unk__1", H, W, 3),
        opset=13,
        **{"gain": np.float32(0.9), "mean": constant(1, 1, 1, 3) / 9, "w": constant(C, 3, 3, 3)},
        **{"gamma": constant(C), "zero": [0], "one": [1], "rest": np.int32([-1]), "dense": constant(200, 4)},
    ),
    "Keras grey input and upsampling": onnx_model(
        [
            ("Reshape", "x,planar", "a"),
            ("Conv", "a,w", "b"),
            ("Transpose", "b", "c", {"perm": [0, 2, 3, 1]}),
            ("Unsqueeze", "c,two", "d"),
            ("Tile", "d,repeats", "e"),
            ("Reshape", "e,taller", "f"),
            ("Transpose", "f", "g", {"perm": [0, 3, 1, 2]}),
            ("Conv", "g,v", "h"),
            ("Transpose", "h", "y", {"perm": [0, 2, 3, 1]}),
        ],
        (1, H, W, 1),
        **{"planar": [-1, 1, H, W], "two": [2], "repeats": [1, 1, 2, 1, 1], "taller": [-1, 2 * H, W, C]},
        **{"w": constant(C, 1, 1, 1), "v": constant(2, C, 3, 3)},
    ),
    "Keras Conv1D": onnx_model(
        [
            ("Reshape", "x,steps", "a"),
            ("Unsqueeze", "a,one", "b"),
            ("Transpose", "b", "c", {"perm": [0, 3, 1, 2]}),
            ("Conv", "c,w", "d"),
            ("Transpose", "d", "e", {"perm": [0, 2, 3, 1]}),
            ("Squeeze", "e,one", "f"),
            ("Add", "f,bias", "g"),
            ("Relu", "g", "h"),
            ("Unsqueeze", "h,two", "i"),
            ("Transpose", "i", "j", {"perm": [0, 3, 1, 2]}),
            ("MaxPool", "j", "k", {"kernel_shape": [2, 1], "strides": [2, 1]}),
            ("Transpose", "k", "l", {"perm": [0, 2, 3, 1]}),
            ("Squeeze", "l,two", "m"),
            ("Unsqueeze", "m,one", "n"),
            ("Transpose", "n", "o", {"perm": [0, 3, 1, 2]}),
            ("Conv", "o,v", "p"),
            ("ReduceMean", "p,last", "y", {"keepdims": 0}),
        ],
        (1, 1, 20, 3),
        **{"steps": [1, 20, 3], "one": [1], "two": [2], "last": [2, 3], "bias": constant(C)},
        **{"w": constant(C, 3, 1, 3), "v": constant(4, C, 1, 3)},
    ),
    "rows and columns picked with GatherND": onnx_model(
        [
            ("Conv", "x,w", "a"),
            ("Transpose", "a", "b", {"perm": [2, 3, 0, 1]}),
            ("GatherND", "b,grid", "c"),
            ("Transpose", "c", "d", {"perm": [2, 3, 0, 1]}),
            ("Conv", "d,w", "y"),
        ],
        (1, 3, H, W),
        w=constant(3, 3, 1, 1),
        grid=np.stack(np.meshgrid([0, 0, 2, -1], [1, 4, 4], indexing="ij"), 2),
    ),
    "MXNet's opset 7": onnx_model(
        [
            ("BatchNormalization", "x,g,g,g,v", "a", {"spatial": 0}),
            ("Conv", "a,w", "b"),
            ("Upsample", "b", "c", {"scales": [1.0, 1.0, 2.0, 2.0]}),
            ("Dropout", "c", "y,mask"),
        ],
        (1, 3, H, W),
        opset=7,
        **{"g": constant(3), "v": constant(3) ** 2, "w": constant(C, 3, 1, 1)},
    ),
    "NHWC throughout": onnx_model(
        [
            ("Pad", "x,pads", "padded"),
            ("Transpose", "padded", "a", {"perm": [0, 3, 1, 2]}),
            ("Conv", "a,w", "b"),
            ("Transpose", "b", "c", {"perm": [0, 2, 3, 1]}),
            ("Add", "c,bias", "d"),
            ("Relu", "d", "e"),
            ("Concat", "e,c", "f", {"axis": 3}),
            ("ReduceMean", "f,axes", "g"),
            ("Mul", "f,g", "h"),
            ("Resize", "h,,scales", "y", {"mode": "linear"}),
        ],
        (1, H, W, 3),
        pads=[0, 1, 1, 0, 0, 1, 1, 0],
        w=constant(C, 3, 3, 3),
        bias=constant(C),
        axes=[1, 2],
        scales=torch.tensor([1.0, 2, 2, 1]).numpy(),
    ),
}
