"""Random integer graphs, each compared byte for byte with the reference. Run from the root:

    python -m bench.campaign --graphs 5000 --onnx
    python -m bench.campaign --graphs 500 --rtl

Seeds go to the targets in turn. Each fault is printed with the smallest graph that still shows it.
"""

import argparse
import sys
import time
from collections import Counter

from tqdm import tqdm

from qcompile.compiler.targets import TARGETS
from qcompile.quantizer.errors import UserError
from tests.differential.agreement import describe, fault, shrink
from tests.differential.cases import random_case
from tests.rtl.streams import SMALL

ALL_TARGETS = {SMALL.name: SMALL, **TARGETS}


def main() -> int:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("--graphs", type=int, default=100)
    parser.add_argument("--first", type=int, default=0, help="the first seed")
    parser.add_argument("--targets", nargs="+", choices=ALL_TARGETS, default=list(ALL_TARGETS))
    parser.add_argument(
        "--rtl", action="store_true", help="run the RTL too; half the graphs get a hostile bus"
    )
    parser.add_argument("--onnx", action="store_true", help="run every second graph's exported file too")
    parser.add_argument("--most-faults", type=int, default=10)
    arguments = parser.parse_args()

    runs: Counter[str] = Counter()
    nodes: Counter[str] = Counter()
    faults, started = 0, time.process_time()
    for seed in tqdm(range(arguments.first, arguments.first + arguments.graphs), unit="graph", disable=None):
        target = ALL_TARGETS[arguments.targets[seed % len(arguments.targets)]]
        case = random_case(seed, target, rtl=arguments.rtl, onnx=arguments.onnx and seed % 2 == 0)
        try:
            found = fault(case)
        except UserError as error:
            tqdm.write(f"seed {seed} on {target.name} is refused: {error}")
            runs["refused"] += 1
            continue
        hostile = bool(case.rtl and case.rtl.hostility)
        runs.update({target.name: 1, "exported": int(case.onnx), "hostile": int(hostile)})
        nodes.update(type(node).__name__ for node in case.graph.nodes)
        if found:
            case = shrink(case)
            tqdm.write(
                f"seed {seed} on {target.name}, batch {case.batch}: {fault(case)}\n{describe(case.graph)}\n"
            )
            faults += 1
            if faults == arguments.most_faults:
                break
    print(f"graphs: {dict(+runs)}\nnodes: {dict(nodes)}\nfaults: {faults}")
    print(f"processor time: {time.process_time() - started:.0f} s")
    return int(faults > 0)


if __name__ == "__main__":
    sys.exit(main())
