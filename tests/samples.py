"""Small images, videos and input descriptions for the tests of data and commands."""

import numpy as np
from PIL import Image

from qcompile.quantizer.graph import Input, Pixels

MEAN, STD = (0.485, 0.456, 0.406), (0.229, 0.224, 0.225)
PREPROCESSING = ("--mean", "0.485,0.456,0.406", "--std", "0.229,0.224,0.225")


def image_input(height=16, width=16, channels=3, **settings):
    pixels = Pixels(**{"mean": MEAN[:channels], "std": STD[:channels], **settings})
    shape = (channels, height, width) if pixels.order == "chw" else (height, width, channels)
    return (Input("x", (1, *shape), pixels),)


def photo(width=40, height=30, seed=0):
    """A smooth, colourful picture."""
    coarse = np.random.default_rng(seed).integers(0, 256, (4, 4, 3), np.uint8)
    return Image.fromarray(coarse).resize((width, height), Image.Resampling.BICUBIC)


def save_photos(folder, names, seed=0):
    for index, name in enumerate(names):
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        photo(seed=seed + index).save(folder / name)
    return folder


def save_video(path, pictures):
    import av

    with av.open(str(path), "w") as container:
        stream = container.add_stream("h264", 25, options={"crf": "5"})
        stream.codec_context.width, stream.codec_context.height = pictures[0].size
        for picture in pictures:
            container.mux(stream.encode(av.VideoFrame.from_image(picture)))
        container.mux(stream.encode())
    return path


def read_all(dataset, name="x"):
    return np.concatenate([batch[name] for batch in dataset.batches(3)])


def classifier():
    """Eight classes of 32x32 pictures, with seeded weights and answers that vary with the picture."""
    import torch
    from torch import nn

    with torch.random.fork_rng(devices=[]), torch.no_grad():
        torch.manual_seed(0)
        network = nn.Sequential(
            *(nn.Conv2d(3, 8, 3, 2, 1), nn.ReLU(), nn.MaxPool2d(2), nn.Conv2d(8, 16, 3, 2, 1), nn.ReLU()),
            *(nn.Flatten(), nn.Linear(256, 8)),
        )
        network[-1].weight -= network[-1].weight.mean(dim=1, keepdim=True)
        network[-1].weight *= 20
    return network.eval()


def snapshot(folder):
    """Every file and folder below `folder`, hidden ones too."""
    return {
        path.relative_to(folder).as_posix(): path.is_file() and path.read_bytes()
        for path in folder.rglob("*")
    }
