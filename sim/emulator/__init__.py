"""Runs encoded instructions from DDR, and checks every rule that `compiler/isa.py` states.

It shares no arithmetic with the integer reference, so that each is a check on the other.
"""

from qcompile.sim.emulator.device import Emulator

__all__ = ["Emulator"]
