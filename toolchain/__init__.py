"""Quantize a trained CNN and compile it for a Zynq overlay."""
