"""The release, which a server and its nodes must have in common."""

__version__ = "0.3.0"
