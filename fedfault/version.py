"""The version, in code because an app bundle runs without being installed."""

__version__ = "0.2.0"
