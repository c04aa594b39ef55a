"""Separate machines: keys, certificates, invitations, and the server's door to the network."""
