"""Random float networks keep their meaning through the importer and the quantizer, and then their bytes."""

import pytest

from qcompile.compiler.targets import TARGETS
from tests.differential.agreement import Case, disagreement
from tests.differential.cases import LEAST_DB, float_case
from tests.differential.networks import Net, quantized


@pytest.mark.parametrize("seed", range(24))
def test_a_random_network(seed):
    case, precision, signal_to_noise_db = float_case(seed, list(TARGETS.values())[seed % len(TARGETS)])
    assert signal_to_noise_db > LEAST_DB[precision]
    assert disagreement(case) is None


def test_a_network_with_no_map_at_all():
    net = Net((4, 3, 3))
    found = quantized(net, net.node("Softmax", "x"))
    assert found.signal_to_noise_db > 100
    assert disagreement(Case(found.graph, found.inputs, TARGETS["zynq7010"])) is None
