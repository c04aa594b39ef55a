"""The messages between the server and a node. docs/method.md shows their order."""
