"""Feeds 1080p video to a classifier and a detector on the Zynq-7045, switching between them as it plays."""

from pathlib import Path

import av
from PIL import Image, ImageOps

from examples import steps

CLASSIFIER = "timm/resnet18.tv_in1k"
FRAME_SIZE = (1920, 1080)
SCENES = ("chelsea.jpg", "coffee.jpg", "astronaut.jpg")
FRAMES_PER_SCENE = 2


def make_clip(path: Path) -> Path:
    """A slow pan over each of a few built-in photos."""
    with av.open(str(path), "w") as container:
        stream = container.add_stream("h264", 30, options={"crf": "18", "preset": "fast"})
        stream.codec_context.width, stream.codec_context.height = FRAME_SIZE
        stream.codec_context.colorspace = 5  # BT.601, which is how PyAV converts from RGB
        for scene in SCENES:
            for step in range(FRAMES_PER_SCENE):
                frame = ImageOps.fit(
                    Image.open(steps.PHOTOS / scene), FRAME_SIZE, centering=(0.5, 0.1 + step / 20)
                )
                container.mux(stream.encode(av.VideoFrame.from_image(frame)))
        container.mux(stream.encode())
    return path


def main() -> None:
    parser = steps.new_parser(__doc__, "video")
    parser.add_argument("--video", type=Path, help="a short video (default: one made of built-in photos)")
    parser.add_argument("--fastestdet", type=Path, help="FastestDet.onnx (default: a seeded YOLOv3-tiny)")
    parser.add_argument("--classes", type=Path, help="the detector's class names")
    steps.add_data_options(parser)
    arguments = parser.parse_args()
    output = arguments.output
    output.mkdir(parents=True, exist_ok=True)

    clip = arguments.video or make_clip(output / "clip.mp4")
    if arguments.fastestdet:
        model = [arguments.fastestdet, "--mean", 0, "--std", 1, "--bgr"]
    else:
        model = [*steps.save_seeded("yolov3_tiny", output), "--detect", "yolov3", "--fit", "letterbox"]
    model += ["--classes", arguments.classes] if arguments.classes else []
    settings = ("--target", "zynq7045", "--video", "{}x{}".format(*FRAME_SIZE), *steps.data_flags(arguments))
    classifier, detector = output / "classifier", output / "detector"
    steps.qcompile(CLASSIFIER, *settings, "-o", classifier)
    steps.qcompile(*model, *settings, "-o", detector)

    for compiled in (classifier, detector):
        steps.qcompile("run", compiled, clip, "--draw", compiled.with_suffix(".mp4"))
        steps.qcompile("run", compiled, clip, "--limit", 1, "--on", "rtl")
    card = ("--image", output / "card.img", "--input", clip, "--switch-frames", 1)
    steps.qcompile("sd", classifier, detector, *card, "--boot")


if __name__ == "__main__":
    main()
