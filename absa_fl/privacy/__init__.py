"""The protections that a node's owner can choose, and the masks of the secure sum."""
