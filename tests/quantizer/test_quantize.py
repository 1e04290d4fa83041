import numpy as np
import pytest
import torch

from qcompile.quantizer import storage
from qcompile.quantizer.calibration import _summarise, _summarise_on_gpu
from qcompile.quantizer.data import open_dataset
from qcompile.quantizer.errors import UserError
from qcompile.quantizer.int_graph import Conv
from qcompile.quantizer.quantize import quantize
from qcompile.quantizer.reference import Reference
from tests.differential.agreement import run_onnx
from tests.quantizer.nets import Net, quantized, random_net, samples, worst_error


@pytest.mark.parametrize("seed", range(40))
@pytest.mark.parametrize(("precision", "tolerance"), [("int8", 0.05), ("int16", 0.002)])
def test_random_networks_stay_close_and_export_exactly(seed, precision, tolerance):
    graph = random_net(seed)
    result = quantized(graph, precision=precision)
    assert result.notes == ()
    assert worst_error(graph, result.graph) < tolerance
    inputs = samples(graph, 2, seed=2)
    expected = Reference(result.graph).run(inputs)["output0"]
    np.testing.assert_array_equal(run_onnx(result.graph, inputs)["output0"], expected)


def test_int8_means_8_bit_weights_and_8_bit_maps():
    net = Net()
    x = net.relu(net.conv(net.image(), 8, kernel=3))
    y = net.relu(net.add(net.conv(net.table(net.conv(x, 8, kernel=3)), 8), x))
    graph = quantized(net.finish(net.conv(net.mean(y), 5))).graph
    convs = [node for node in graph.nodes if isinstance(node, Conv)]
    assert all(node.weight.dtype == np.int8 for node in convs)
    types = [graph.maps[node.output].dtype for node in convs]
    assert types == ["uint8", "int8", "uint8", "int16", "int16", "int16"]


def test_the_bytes_do_not_depend_on_the_number_of_threads(tmp_path):
    net = Net()
    graph = net.finish(net.conv(net.relu(net.conv(net.image(32, 32), 40, kernel=3)), 24, kernel=3))
    before = torch.get_num_threads()
    for threads in (1, 3):
        torch.set_num_threads(threads)
        storage.save(quantized(graph, samples(graph, 200)).graph, tmp_path / str(threads))
        assert torch.get_num_threads() == threads
    torch.set_num_threads(before)
    assert (tmp_path / "1").read_bytes() == (tmp_path / "3").read_bytes()


@pytest.mark.parametrize("frame", [0, 150, 299])
def test_every_frame_counts_towards_the_ranges(frame):
    net = Net()
    graph = net.finish(net.conv(net.features(2, 4, 4), 3))
    calibration = samples(graph, 300)
    calibration["input0"][frame] *= 10
    integer = quantized(graph, calibration).graph
    assert worst_error(graph, integer, {"input0": calibration["input0"][frame : frame + 1]}) < 0.02


def test_one_frame_is_enough_and_is_remarked_on():
    graph = random_net(1)
    result = quantized(graph, samples(graph, 1))
    assert "only 1 sample" in result.notes[0]
    assert worst_error(graph, result.graph, samples(graph, 1)) < 0.05


def test_a_layer_that_gives_nan_is_named():
    net = Net()
    root = net.table(net.conv(net.features(2, 4, 4), 3, name="before_root"), torch.sqrt)
    with pytest.raises(UserError, match=r"'before_root'.*NaN"):
        quantized(net.finish(root))


def test_progress_reaches_the_end_of_each_stage():
    graph, seen = random_net(1), {}
    data = open_dataset(samples(graph, 100), graph.inputs)
    quantize(graph, data, progress=lambda stage, done, total: seen.update({stage: done / total}))
    assert {stage.split()[0]: done for stage, done in seen.items()} == {"Calibrating": 1, "Rounding": 1}


def test_a_logit_that_calibration_never_saw_rise_is_not_clipped():
    net = Net()
    graph = net.finish(net.conv(net.features(3, 1, 1), [[1, 1, 0], [1, -1, 0], [0, 0, 1]]))
    calibration = samples(graph, 256)
    calibration["input0"][:, :, 1] = 0.9 * calibration["input0"][:, :, 0]
    opposed = {"input0": np.float32([1.5, -1.5, 1]).reshape(1, 1, 3, 1, 1)}
    assert worst_error(graph, quantized(graph, calibration).graph, opposed) < 0.02


def test_few_frames_leave_more_room():
    net = Net()
    x = net.features(2, 4, 4)
    graph = net.finish(net.conv(x, 3))
    few = samples(graph, 16)
    many = {"input0": np.tile(few["input0"], (16, 1, 1, 1, 1))}
    wide, tight = (quantized(graph, data).graph.maps[x].scale for data in (few, many))
    assert np.all(wide > 1.3 * tight)


def test_long_filters_fill_the_range_of_their_weights():
    net = Net()
    hidden = net.relu(net.conv(net.features(256, 4, 4), 32))
    integer = quantized(net.finish(net.conv(hidden, 4))).graph
    assert np.median(np.abs(integer.nodes[1].weight.astype(int)).max(axis=(1, 2, 3))) > 120


def test_a_table_that_one_heavy_filter_coarsens_is_found_and_rescued():
    net = Net()
    weight = np.ones((40, 1))
    weight[0] = -800
    x = net.table(
        net.conv(net.relu(net.features(40, 6, 6)), weight, groups=40), torch.nn.functional.hardswish
    )
    graph = net.finish(net.conv(x, np.eye(40)[1:]))
    result = quantized(graph)
    assert worst_error(graph, result.unpromoted) > 0.16
    assert worst_error(graph, result.graph) < 0.16
    assert len(result.promoted) == 1


def test_a_full_gpu_leaves_calibration_to_the_cpu(monkeypatch, tmp_path):
    graph, move, refused = random_net(0), torch.Tensor.to, []

    def move_or_refuse(tensor, *arguments):
        if "cuda" in arguments:
            refused.append(tensor)
            raise torch.OutOfMemoryError("CUDA out of memory")
        return move(tensor, *arguments)

    monkeypatch.setattr(torch.Tensor, "to", move_or_refuse)
    for has_gpu in (False, True):
        monkeypatch.setattr(torch.cuda, "is_available", lambda has_gpu=has_gpu: has_gpu)
        storage.save(quantized(graph).graph, tmp_path / str(has_gpu))
        assert bool(refused) == has_gpu
    assert (tmp_path / "True").read_bytes() == (tmp_path / "False").read_bytes()


def test_the_gpus_summary_of_a_map_is_the_cpus():
    values = torch.randn(500, 7, generator=torch.Generator().manual_seed(0)).clamp(min=-0.5).round(decimals=1)
    np.testing.assert_allclose(_summarise_on_gpu(values), _summarise(values.numpy()), rtol=1e-5)
