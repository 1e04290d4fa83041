"""Random graphs, each compared byte for byte with the reference. Run from the root:

    python -m bench.campaign --graphs 5000 --onnx
    python -m bench.campaign --graphs 500 --rtl
    python -m bench.campaign --graphs 500 --float

Seeds go to the targets in turn. Each fault is printed with the smallest graph that still shows it.
"""

import argparse
import sys
import time
from collections import Counter, defaultdict

import numpy as np
from tqdm import tqdm

from qcompile.compiler.targets import TARGETS, Target
from qcompile.quantizer.errors import UserError
from tests.differential.agreement import describe, fault, shrink
from tests.differential.cases import LEAST_DB, float_case, random_case
from tests.rtl.streams import SMALL

ALL_TARGETS = {SMALL.name: SMALL, **TARGETS}


class Campaign:
    def __init__(self, arguments: argparse.Namespace) -> None:
        self.arguments = arguments
        self.runs: Counter[str] = Counter()
        self.nodes: Counter[str] = Counter()
        self.ratios_db: dict[str, list[float]] = defaultdict(list)

    def try_seed(self, seed: int, target: Target) -> str | None:
        """What is wrong, if anything."""
        arguments = self.arguments
        if arguments.float:
            case, precision, ratio_db = float_case(seed, target, rtl=arguments.rtl)
            self.ratios_db[precision].append(ratio_db)
            if not ratio_db > LEAST_DB[precision]:
                return f"{precision} is only {ratio_db:.1f} dB from FP32\n{describe(case.graph)}"
        else:
            onnx = arguments.onnx and seed % 2 == 0
            case = random_case(seed, target, rtl=arguments.rtl, onnx=onnx, large_chance=arguments.large)
        found = fault(case)
        hostile = bool(case.rtl and case.rtl.hostility)
        self.runs.update({target.name: 1, "exported": int(case.onnx), "hostile": int(hostile)})
        self.nodes.update(type(node).__name__ for node in case.graph.nodes)
        if found is None:
            return None
        case = shrink(case)
        return f"at batch {case.batch}, {fault(case)}\n{describe(case.graph)}"


def main() -> int:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("--graphs", type=int, default=100)
    parser.add_argument("--first", type=int, default=0, help="the first seed")
    parser.add_argument("--targets", nargs="+", choices=ALL_TARGETS, default=list(ALL_TARGETS))
    parser.add_argument("--rtl", action="store_true", help="run the RTL too, half the time on a hostile bus")
    parser.add_argument("--onnx", action="store_true", help="run every second graph's exported file too")
    parser.add_argument(
        "--float", action="store_true", help="start from float networks, and compare with FP32"
    )
    parser.add_argument("--large", type=float, default=0.2, help="the share of graphs that are large")
    parser.add_argument("--most-faults", type=int, default=10)
    arguments = parser.parse_args()

    campaign, faults, started = Campaign(arguments), 0, time.process_time()
    for seed in tqdm(range(arguments.first, arguments.first + arguments.graphs), unit="graph", disable=None):
        target = ALL_TARGETS[arguments.targets[seed % len(arguments.targets)]]
        try:
            found = campaign.try_seed(seed, target)
        except UserError as error:
            tqdm.write(f"seed {seed} on {target.name} is refused: {error}")
            campaign.runs["refused"] += 1
            continue
        except KeyboardInterrupt:
            print(f"stopped before seed {seed}")
            break
        except Exception as error:
            found = repr(error)
        if found:
            tqdm.write(f"seed {seed} on {target.name}: {found}\n")
            faults += 1
            if faults == arguments.most_faults:
                break
    print(f"graphs: {dict(+campaign.runs)}\nnodes: {dict(campaign.nodes)}\nfaults: {faults}")
    for precision, ratios_db in campaign.ratios_db.items():
        median_db, worst_db = np.median(ratios_db), min(ratios_db)
        print(f"{precision}: {len(ratios_db)} networks, median {median_db:.1f} dB, worst {worst_db:.1f} dB")
    print(f"processor time: {time.process_time() - started:.0f} s")
    return int(faults > 0)


if __name__ == "__main__":
    sys.exit(main())
