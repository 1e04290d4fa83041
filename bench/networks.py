"""Networks with seeded weights, for measuring cycles and exactness where trained weights cannot be had.

BatchNorm statistics are set from the photos in `calib_data/`, so that signals stay alive to the last layer.
No accuracy can be claimed for any of them.

    graph = networks.load("yolov3_tiny").graph            # a name in NETWORKS, or any of torchvision's
    qcompile resnet20.th --arch bench/networks.py:ResNet20 --input-shape 1,3,32,32 --mean ... --std ...
"""

from collections.abc import Callable
from importlib import resources

import numpy as np
import torch
import torchvision
from PIL import Image
from torch import Tensor, nn
from torch.nn import functional

from qcompile.quantizer.importer import Imported, ImportOptions, load_model

Shape = tuple[int, int, int, int]

MEAN, STD = 0.45, 0.25


def block(inputs: int, outputs: int, kernel: int, stride: int = 1, act: nn.Module | None = None) -> nn.Module:
    conv = nn.Conv2d(inputs, outputs, kernel, stride, kernel // 2, bias=False)
    return nn.Sequential(conv, nn.BatchNorm2d(outputs), act or nn.ReLU())


class LeNet5(nn.Sequential):
    def __init__(self) -> None:
        super().__init__(
            *(nn.Conv2d(1, 6, 5, padding=2), nn.ReLU(), nn.MaxPool2d(2)),
            *(nn.Conv2d(6, 16, 5), nn.ReLU(), nn.MaxPool2d(2), nn.Flatten()),
            *(nn.Linear(400, 120), nn.ReLU(), nn.Linear(120, 84), nn.ReLU(), nn.Linear(84, 10)),
        )


class CifarBlock(nn.Module):
    """Its shortcut has no weights: it takes every second pixel, and pads the channels with zeros."""

    def __init__(self, inputs: int, outputs: int) -> None:
        super().__init__()
        self.margin = (outputs - inputs) // 2
        self.conv1 = nn.Conv2d(inputs, outputs, 3, outputs // inputs, 1, bias=False)
        self.bn1 = nn.BatchNorm2d(outputs)
        self.conv2 = nn.Conv2d(outputs, outputs, 3, 1, 1, bias=False)
        self.bn2 = nn.BatchNorm2d(outputs)

    def forward(self, x: Tensor) -> Tensor:
        y = self.bn2(self.conv2(self.bn1(self.conv1(x)).relu()))
        if self.margin:
            x = functional.pad(x[:, :, ::2, ::2], (0, 0, 0, 0, self.margin, self.margin))
        return (y + x).relu()


class ResNet20(nn.Module):
    """He et al.'s network for CIFAR-10."""

    def __init__(self) -> None:
        super().__init__()
        self.conv1 = nn.Conv2d(3, 16, 3, 1, 1, bias=False)
        self.bn1 = nn.BatchNorm2d(16)
        self.layer1, self.layer2, self.layer3 = (
            nn.Sequential(CifarBlock(inputs, width), CifarBlock(width, width), CifarBlock(width, width))
            for inputs, width in ((16, 16), (16, 32), (32, 64))
        )
        self.linear = nn.Linear(64, 10)

    def forward(self, x: Tensor) -> Tensor:
        x = self.layer3(self.layer2(self.layer1(self.bn1(self.conv1(x)).relu())))
        return self.linear(x.mean((2, 3)))


class VIPLFaceNet(nn.Sequential):
    """The shape of Liu et al.'s face embedder: 228x228 pixels to 2,048 features."""

    def __init__(self) -> None:
        super().__init__(
            *(nn.Conv2d(3, 48, 9, 4, bias=False), nn.BatchNorm2d(48), nn.ReLU(), nn.MaxPool2d(3, 2)),
            *(block(48, 128, 3), block(128, 128, 3), nn.MaxPool2d(3, 2)),
            *(block(128, 256, 3), block(256, 192, 3), block(192, 192, 3), block(192, 128, 3)),
            *(nn.MaxPool2d(3, 2), nn.Flatten()),
            *(nn.Linear(128 * 6 * 6, 4096), nn.BatchNorm1d(4096), nn.ReLU(), nn.Linear(4096, 2048)),
        )


class UNet(nn.Module):
    """Four levels, with padded convolutions and transposed convolutions on the way up."""

    def __init__(self, width: int = 32, classes: int = 2) -> None:
        super().__init__()
        widths = [width << level for level in range(5)]

        def double(inputs: int, outputs: int) -> nn.Module:
            return nn.Sequential(block(inputs, outputs, 3), block(outputs, outputs, 3))

        self.down = nn.ModuleList(map(double, [3, *widths[:-1]], widths, strict=True))
        self.grow = nn.ModuleList(nn.ConvTranspose2d(2 * w, w, 2, 2) for w in widths[-2::-1])
        self.up = nn.ModuleList(double(2 * w, w) for w in widths[-2::-1])
        self.head = nn.Conv2d(width, classes, 1)

    def forward(self, x: Tensor) -> Tensor:
        skips: list[Tensor] = []
        for level in self.down:
            x = level(functional.max_pool2d(x, 2) if skips else x)
            skips.append(x)
        for grow, level, skip in zip(self.grow, self.up, skips[-2::-1], strict=True):
            x = level(torch.cat([skip, grow(x)], 1))
        return self.head(x)


class YoloV3Tiny(nn.Module):
    """Darknet's layers. It returns the two raw heads or, with `decode`, one table of (x, y, w, h, scores)."""

    ANCHORS = (((81, 82), (135, 169), (344, 319)), ((10, 14), (23, 27), (37, 58)))

    def __init__(self, classes: int = 80, decode: bool = False) -> None:
        super().__init__()

        def leaky(inputs: int, outputs: int, kernel: int = 3) -> nn.Module:
            return block(inputs, outputs, kernel, act=nn.LeakyReLU(0.1))

        pool = nn.MaxPool2d(2)
        self.decode = decode
        self.early = nn.Sequential(
            leaky(3, 16),
            pool,
            leaky(16, 32),
            pool,
            leaky(32, 64),
            pool,
            leaky(64, 128),
            pool,
            leaky(128, 256),
        )
        self.middle = leaky(256, 512)
        self.late = nn.Sequential(leaky(512, 1024), leaky(1024, 256, 1))
        self.coarse = nn.Sequential(leaky(256, 512), nn.Conv2d(512, 3 * (5 + classes), 1))
        self.route = nn.Sequential(leaky(256, 128, 1), nn.Upsample(scale_factor=2))
        self.fine = nn.Sequential(leaky(384, 256), nn.Conv2d(256, 3 * (5 + classes), 1))

    def _boxes(self, head: Tensor, anchors: tuple, stride: int) -> Tensor:
        frames, _, height, width = head.shape
        fields = head.view(frames, 3, -1, height, width).permute(0, 1, 3, 4, 2)
        cells = torch.stack(torch.meshgrid(torch.arange(width), torch.arange(height), indexing="xy"), 2)
        centres = (fields[..., :2].sigmoid() + cells) * stride
        sizes = fields[..., 2:4].exp() * torch.tensor(anchors).view(3, 1, 1, 2)
        return torch.cat([centres, sizes, fields[..., 4:].sigmoid()], 4).flatten(1, 3)

    def forward(self, x: Tensor) -> Tensor | tuple[Tensor, Tensor]:
        early = self.early(x)
        middle = self.middle(functional.max_pool2d(early, 2))
        late = self.late(functional.max_pool2d(functional.pad(middle, (0, 1, 0, 1), value=-torch.inf), 2, 1))
        heads = self.coarse(late), self.fine(torch.cat([self.route(late), early], 1))
        return (
            torch.cat(list(map(self._boxes, heads, self.ANCHORS, (32, 16), strict=True)), 1)
            if self.decode
            else heads
        )


def silu(inputs: int, outputs: int, kernel: int = 3, stride: int = 1) -> nn.Module:
    return block(inputs, outputs, kernel, stride, nn.SiLU())


class SplitStage(nn.Module):
    """Half of the channels pass through bottlenecks, and every step is joined at the end."""

    def __init__(self, inputs: int, outputs: int, depth: int, residual: bool) -> None:
        super().__init__()
        half = outputs // 2
        self.residual = residual
        self.first = silu(inputs, outputs, 1)
        self.steps = nn.ModuleList(nn.Sequential(silu(half, half), silu(half, half)) for _ in range(depth))
        self.last = silu((2 + depth) * half, outputs, 1)

    def forward(self, x: Tensor) -> Tensor:
        parts = list(self.first(x).chunk(2, 1))
        for step in self.steps:
            parts.append(parts[-1] + step(parts[-1]) if self.residual else step(parts[-1]))
        return self.last(torch.cat(parts, 1))


class YoloV8(nn.Module):
    """Shaped like YOLOv8n. Its output is (1, 4 + classes, cells): centre, size, then scores."""

    BINS = 16

    def __init__(self, classes: int = 80) -> None:
        super().__init__()
        self.stem = nn.Sequential(silu(3, 16, 3, 2), silu(16, 32, 3, 2), SplitStage(32, 32, 1, True))
        self.stages = nn.ModuleList(
            nn.Sequential(silu(width // 2, width, 3, 2), SplitStage(width, width, depth, True))
            for width, depth in ((64, 2), (128, 2), (256, 1))
        )
        self.narrow, self.widen = silu(256, 128, 1), silu(512, 256, 1)
        self.joins = nn.ModuleList(
            SplitStage(*widths, 1, False) for widths in ((384, 128), (192, 64), (192, 128), (384, 256))
        )
        self.downs = nn.ModuleList(silu(width, width, 3, 2) for width in (64, 128))
        self.sides, self.scores = (
            nn.ModuleList(
                nn.Sequential(silu(width, n), silu(n, n), nn.Conv2d(n, n, 1)) for width in (64, 128, 256)
            )
            for n in (4 * self.BINS, classes)
        )
        self.expectation = nn.Conv2d(self.BINS, 1, 1, bias=False).requires_grad_(False)
        self.expectation.weight.copy_(torch.arange(self.BINS).view(1, -1, 1, 1))

    def _pyramid(self, x: Tensor) -> list[Tensor]:
        fine = self.stages[0](self.stem(x))
        middle = self.stages[1](fine)
        pools = [self.narrow(self.stages[2](middle))]
        for _ in range(3):
            pools.append(functional.max_pool2d(pools[-1], 5, 1, 2))
        coarse = self.widen(torch.cat(pools, 1))
        middle = self.joins[0](torch.cat([functional.interpolate(coarse, scale_factor=2), middle], 1))
        fine = self.joins[1](torch.cat([functional.interpolate(middle, scale_factor=2), fine], 1))
        middle = self.joins[2](torch.cat([self.downs[0](fine), middle], 1))
        return [fine, middle, self.joins[3](torch.cat([self.downs[1](middle), coarse], 1))]

    def forward(self, x: Tensor) -> Tensor:
        heads, centres, strides = [], [], []
        for level, features in enumerate(self._pyramid(x)):
            heads.append(torch.cat([self.sides[level](features), self.scores[level](features)], 1).flatten(2))
            rows, columns = map(torch.arange, features.shape[2:])
            centres.append(torch.stack(torch.meshgrid(columns, rows, indexing="xy")).flatten(1) + 0.5)
            strides.append(torch.full_like(centres[-1][:1], 8 << level))
        table = torch.cat(heads, 2)
        bins = table[:, : 4 * self.BINS].unflatten(1, (4, self.BINS)).transpose(1, 2).softmax(1)
        before, after = self.expectation(bins).flatten(1, 2).chunk(2, 1)
        boxes = torch.cat([torch.cat(centres, 1) + (after - before) / 2, after + before], 1)
        return torch.cat([boxes * torch.cat(strides, 1), table[:, 4 * self.BINS :].sigmoid()], 1)


NETWORKS: dict[str, tuple[Callable[[], nn.Module], Shape]] = {
    "lenet5": (LeNet5, (1, 1, 28, 28)),
    "resnet20": (ResNet20, (1, 3, 32, 32)),
    "viplfacenet": (VIPLFaceNet, (1, 3, 228, 228)),
    "unet": (UNet, (1, 3, 256, 256)),
    "yolov3_tiny": (YoloV3Tiny, (1, 3, 416, 416)),
    "yolov3_tiny_decoded": (lambda: YoloV3Tiny(decode=True), (1, 3, 416, 416)),
    "yolov8": (YoloV8, (1, 3, 640, 640)),
    "googlenet": (lambda: torchvision.models.googlenet(init_weights=False), (1, 3, 224, 224)),
    "inception_v3": (lambda: torchvision.models.inception_v3(init_weights=False), (1, 3, 299, 299)),
    "lraspp": (
        lambda: torchvision.models.segmentation.lraspp_mobilenet_v3_large(weights_backbone=None),
        (1, 3, 320, 320),
    ),
}


def photos(shape: Shape, count: int) -> np.ndarray:
    """Seeded crops of the built-in photos, as uint8 (count, height, width, channels)."""
    _, channels, height, width = shape
    files = sorted(
        str(x) for x in resources.files("qcompile.calib_data").iterdir() if x.name.endswith(".jpg")
    )
    random = np.random.default_rng(0)
    crops = []
    for number in range(count):
        photo = Image.open(files[number % len(files)]).convert("RGB" if channels == 3 else "L")
        margins = random.uniform(0, 0.2, 4) * (photo.size * 2)
        box = (*margins[:2], *(photo.size - margins[2:]))
        crops.append(np.atleast_3d(photo.resize((width, height), Image.Resampling.BILINEAR, box)))
    return np.stack(crops)


def bring_to_life(model: nn.Module, shape: Shape, count: int = 8) -> nn.Module:
    """Sets the BatchNorm statistics from photos, and scales other layers so that their outputs are near 1."""

    def normalise(layer: nn.Module, inputs: tuple[Tensor], output: Tensor) -> Tensor:
        spread = output.std()
        for parameter in layer.parameters():
            parameter /= spread
        return output / spread

    hooks = []
    for layer in model.eval().modules():
        if isinstance(layer, nn.BatchNorm1d | nn.BatchNorm2d):
            layer.train().momentum = 1.0
            nn.init.normal_(layer.bias, std=0.2)  # so that no ReLU is fed values that are all negative
        elif isinstance(layer, nn.Conv2d | nn.ConvTranspose2d | nn.Linear) and layer.weight.requires_grad:
            if not layer.weight.any():
                layer.reset_parameters()
            hooks.append(layer.register_forward_hook(normalise))
    with torch.no_grad():
        model((torch.from_numpy(photos(shape, count)).permute(0, 3, 1, 2).contiguous() / 255 - MEAN) / STD)
    for hook in hooks:
        hook.remove()
    return model.eval()


def build(name: str, shape: Shape | None = None) -> tuple[nn.Module, Shape]:
    """The seeded module, and its input's shape. It takes `(pixel / 255 - MEAN) / STD`."""
    factory, usual_shape = NETWORKS.get(name, (lambda: torchvision.models.get_model(name), (1, 3, 224, 224)))
    with torch.random.fork_rng(devices=[]):
        torch.manual_seed(0)
        return bring_to_life(factory(), shape or usual_shape), shape or usual_shape


def load(name: str, shape: Shape | None = None) -> Imported:
    model, shape = build(name, shape)
    return load_model(model, ImportOptions(input_shapes=(shape,), mean=(MEAN,), std=(STD,)))
