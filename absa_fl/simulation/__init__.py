"""MERGED: this package needs its docstring."""
