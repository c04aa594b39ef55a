"""The papers' task."""

from absa_fl.tasks.base import POLARITY as POLARITY
