"""A node in split mode: it sends its encoded text, and computes the loss of the server's logits."""
