"""Runs compiled programs on the host: emulator, Verilator bench and QEMU board."""
