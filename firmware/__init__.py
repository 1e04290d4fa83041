"""The bare-metal C sources, shipped as package data."""
