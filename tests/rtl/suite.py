"""The tests that drive the Verilator bench, for the tools that measure how thorough they are."""

from dataclasses import replace
from pathlib import Path
from unittest import mock

from qcompile.sim.rtl import BenchOptions, RtlDevice

TESTS = [str(Path(__file__).with_name(name)) for name in ("test_streams.py", "test_faults.py")]


def changed_benches(changes):
    """A context in which every bench that opens gets the options that `changes()` returns, as a dict."""
    original = RtlDevice.__init__

    def open_bench(*arguments, options=None, **keywords):
        original(*arguments, options=replace(options or BenchOptions(), **changes()), **keywords)

    return mock.patch.object(RtlDevice, "__init__", open_bench)
