"""The launcher of pgas. It imports neither NumPy nor pgas, so that it starts fast."""

__version__ = "0.1.0"
