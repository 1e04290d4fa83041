"""The other quantizers that `quantization.py` compares with, each as its documentation sets it up.

Each takes the work folder's files and the float32 calibration images, and returns a function from float32
images to logits. Nothing here imports qcompile, so the peers can live in an environment of their own.
"""

from collections.abc import Callable, Iterator
from pathlib import Path

import numpy as np

Classifier = Callable[[np.ndarray], np.ndarray]


class _Reader:
    """onnxruntime's CalibrationDataReader, which Quark takes too."""

    def __init__(self, images: np.ndarray) -> None:
        self._feeds = ({"input": image[None]} for image in images)

    def get_next(self) -> dict[str, np.ndarray] | None:
        return next(self._feeds, None)

    def __iter__(self) -> Iterator[dict[str, np.ndarray]]:
        return self._feeds


def onnx_classifier(path: Path) -> Classifier:
    import onnxruntime

    options = onnxruntime.SessionOptions()
    # Its fused 8-bit kernels saturate on x86 without VNNI, which would be counted against the quantizer.
    options.add_session_config_entry("session.disable_quant_qdq", "1")
    session = onnxruntime.InferenceSession(path, options)
    return lambda images: np.concatenate([session.run(None, {"input": x[None]})[0] for x in images])


def onnxruntime_per_channel(folder: Path, images: np.ndarray) -> Classifier:
    from onnxruntime.quantization import QuantType, quantize_static

    result = folder / "onnxruntime.onnx"
    quantize_static(
        folder / "model.onnx", result, _Reader(images), per_channel=True, activation_type=QuantType.QUInt8
    )
    return onnx_classifier(result)


def quark_xint8(folder: Path, images: np.ndarray) -> Classifier:
    from quark.onnx import CLEConfig, ModelQuantizer, QConfig, QLayerConfig, XInt8Spec

    result = folder / "quark.onnx"
    config = QConfig(QLayerConfig(activation=XInt8Spec(), weight=XInt8Spec()), algo_config=[CLEConfig()])
    ModelQuantizer(config).quantize_model(str(folder / "model.onnx"), str(result), _Reader(images))
    return onnx_classifier(result)


def mct_power_of_two(folder: Path, images: np.ndarray) -> Classifier:
    import model_compression_toolkit as mct
    import torch

    def batches() -> Iterator[list[np.ndarray]]:
        return ([images[i : i + 16]] for i in range(0, len(images), 16))

    model = torch.load(folder / "model.pt", weights_only=False)
    quantized, _ = mct.ptq.pytorch_post_training_quantization(model, batches)
    return torch.no_grad()(lambda images: quantized(torch.from_numpy(images)).numpy())


PEERS = {"quark": quark_xint8, "mct": mct_power_of_two, "onnxruntime": onnxruntime_per_channel}
