"""Split mode, the paper's protocol: the server hosts the model, and nodes compute the loss."""
