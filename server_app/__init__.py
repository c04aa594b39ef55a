"""The ServerApp. It hosts the model and never opens a node's file. Start reading at run.py."""

from absa_fl.core.environment import switch_off_outside_contact

switch_off_outside_contact()  # Flower reads its switches when it is imported.
