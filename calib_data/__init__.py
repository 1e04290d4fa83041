"""The default calibration photos, shipped as package data."""
