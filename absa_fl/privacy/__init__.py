"""The protections that an owner can choose: redaction, label noise and differential privacy."""
