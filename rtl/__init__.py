"""The overlay's Verilog sources, shipped as package data."""
