"""Federated aspect-based sentiment analysis with topic memories.

The command line is the public interface. Every module is internal.
"""

from absa_fl.environment import switch_off_outside_contact as _switch_off_outside_contact

__version__ = "0.1.0"

# Flower and the model hub read their switches when they are imported, so this must come first.
_switch_off_outside_contact()
