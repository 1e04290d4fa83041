"""Injects random faults into the compiler, one at a time, and shows which the tests catch. Run from the root:

    python -m bench.compiler_mutants

The stages that only choose among correct plans, by their cost, are left out: a fault there changes no result.
"""

import ast
import random
import sys
from collections.abc import Iterator
from importlib.machinery import SourceFileLoader
from pathlib import Path
from types import CodeType

from bench.mutation import Mutant, parse_arguments, try_all

ROOT = Path(__file__).parents[1]
STAGES = (
    *("rewrites", "lowering", "first_layer", "packing", "ddr", "buffers", "convolutions", "transfers"),
    *("weight_queue", "operations", "scheduling", "encoding", "resampling"),
)
TESTS = [
    f"{ROOT}/tests/differential/test_random_graphs.py::test_on_the_emulator",
    *(
        f"{ROOT}/tests/compiler/test_{name}.py"
        for name in ("lowering", "planning", "operations", "resampling")
    ),
]
SWAPS = {
    **{ast.Add: ast.Sub, ast.Sub: ast.Add, ast.Mult: ast.Add, ast.FloorDiv: ast.Mult, ast.LShift: ast.RShift},
    **{ast.Eq: ast.NotEq, ast.NotEq: ast.Eq, ast.Lt: ast.LtE, ast.LtE: ast.Lt, ast.Gt: ast.GtE},
    **{ast.GtE: ast.Gt, ast.And: ast.Or, ast.Or: ast.And},
}


def changed(node: ast.AST) -> ast.expr | None:
    match node:
        case ast.BinOp(left, op, right) if type(op) in SWAPS:
            return ast.BinOp(left, SWAPS[type(op)](), right)
        case ast.Compare(left, [op], rights) if type(op) in SWAPS:
            return ast.Compare(left, [SWAPS[type(op)]()], rights)
        case ast.BoolOp(op, values):
            return ast.BoolOp(SWAPS[type(op)](), values)
        case ast.UnaryOp(ast.Not(), operand):
            return operand
        case ast.Call(ast.Name("min" | "max" as name), arguments, keywords):
            return ast.Call(ast.Name("max" if name == "min" else "min"), arguments, keywords)
    return None


def mutants_of(path: Path) -> Iterator[Mutant]:
    """Positions count bytes, as Python's own do."""
    source = path.read_bytes()
    lines = source.splitlines(keepends=True)
    for node in ast.walk(ast.parse(source)):
        if after := changed(node):
            start = sum(map(len, lines[: node.lineno - 1])) + node.col_offset
            end = sum(map(len, lines[: node.end_lineno - 1])) + node.end_col_offset
            yield Mutant(path.name, node.lineno, start, end, ast.unparse(node), ast.unparse(after))


def inject(mutant: Mutant) -> None:
    """The compiler must not have been imported yet."""
    get_code = SourceFileLoader.get_code

    def get_mutated_code(loader: SourceFileLoader, name: str) -> CodeType | None:
        if name != f"qcompile.compiler.{Path(mutant.file).stem}":
            return get_code(loader, name)
        source = Path(loader.path).read_bytes()
        mutated = source[: mutant.start] + f"({mutant.after})".encode() + source[mutant.end :]
        return compile(mutated, loader.path, "exec")

    SourceFileLoader.get_code = get_mutated_code


def main() -> int:
    arguments = parse_arguments(__doc__, count=25)
    everything = [mutant for stage in STAGES for mutant in mutants_of(ROOT / "compiler" / f"{stage}.py")]
    mutants = random.Random(arguments.seed).sample(everything, arguments.mutants)
    print(f"{len(mutants)} mutants, from {len(everything)} places", flush=True)
    return try_all(TESTS, mutants, arguments.only, lambda number: inject(mutants[number]))


if __name__ == "__main__":
    sys.exit(main())
