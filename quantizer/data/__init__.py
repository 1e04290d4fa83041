"""Users' data, read lazily into the arrays that the executors take."""

from qcompile.quantizer.data.dataset import Dataset
from qcompile.quantizer.data.labels import Classes
from qcompile.quantizer.data.opening import open_dataset

__all__ = ["Classes", "Dataset", "open_dataset"]
