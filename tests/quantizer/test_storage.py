import numpy as np
import pytest

from qcompile.quantizer import storage
from qcompile.quantizer.errors import UserError
from qcompile.quantizer.reference import Reference
from tests.graphs import random_graph, random_inputs


@pytest.mark.parametrize("seed", range(20))
def test_a_loaded_graph_computes_and_saves_the_same(tmp_path, seed):
    graph = random_graph(seed, video=seed % 5 == 0)
    storage.save(graph, tmp_path / "first")
    loaded = storage.load(tmp_path / "first")
    storage.save(loaded, tmp_path / "second")
    assert (tmp_path / "first").read_bytes() == (tmp_path / "second").read_bytes()
    assert loaded.inputs == graph.inputs
    inputs = random_inputs(graph, 1, seed)
    np.testing.assert_equal(Reference(loaded).run(inputs), Reference(graph).run(inputs))


@pytest.mark.parametrize(
    ("damage", "message"),
    [
        (lambda data: b"", "cannot read"),
        (lambda data: data[:-9], "cannot read"),
        (lambda data: data[:-1] + bytes([data[-1] ^ 1]), "checksum"),
        (lambda data: data.replace(b'version\\": 1', b'version\\": 7'), "format version 7"),
    ],
)
def test_a_damaged_or_foreign_file_is_refused(tmp_path, damage, message):
    path = tmp_path / "model"
    storage.save(random_graph(0), path)
    path.write_bytes(damage(path.read_bytes()))
    with pytest.raises(UserError, match=message):
        storage.load(path)
