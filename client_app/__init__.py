"""The ClientApp: one node's data, and its answers. Start reading at app.py."""

from absa_fl.core.environment import switch_off_outside_contact

switch_off_outside_contact()  # Flower reads its switches when it is imported.
