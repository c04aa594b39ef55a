"""A model's graph, from which a CPU predicts without torch.

    graph/encoder.onnx         the encoder's layers, which read their weights from encoder/
    graph/encoder.int8.onnx    the same with rounded matrices of its own, if they passed the check
    graph/<head>.onnx          each head, on vectors that have been pooled from the encoder's output

All of it follows from the weights and the bundled corpus, so it tells nothing more about any data.
writer.py makes it, and runtime.py runs it.
"""
