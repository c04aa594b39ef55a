"""CUDA graphs: a step's thousand kernels, recorded once for each shape and launched as one."""

from collections.abc import Callable, Hashable
from typing import Any

import torch
from torch import Tensor

Step = Callable[..., Tensor]


class CudaGraphs:
    """A shape's first step runs as usual, which also makes whatever is made on first use. Its
    second is recorded. The graphs share their memory, as only one runs at a time."""

    def __init__(self) -> None:
        self._stream: Any = torch.cuda.Stream()
        self._pool = torch.cuda.graph_pool_handle()
        self._seen: set[Hashable] = set()
        self._recorded: dict[Hashable, tuple[Any, tuple[Tensor, ...], Tensor]] = {}

    def run(self, shape: Hashable, step: Step, *given: Tensor) -> Tensor:
        """Return `step(*given)`. For one `shape`, all that varies must be in those tensors."""
        if shape not in self._seen:
            self._seen.add(shape)
            return self._warm_up(step, given)
        if shape not in self._recorded:
            graph = torch.cuda.CUDAGraph()
            with torch.cuda.graph(graph, self._pool, self._stream):
                output = step(*given)
            self._recorded[shape] = graph, given, output
        graph, slots, output = self._recorded[shape]
        for slot, values in zip(slots, given, strict=True):
            slot.copy_(values)
        graph.replay()
        return output.clone()

    def _warm_up(self, step: Step, given: tuple[Tensor, ...]) -> Tensor:
        """Run the step on the stream that will record it, as autograd keeps a weight's first."""
        usual = torch.cuda.current_stream()
        self._stream.wait_stream(usual)
        with torch.cuda.stream(self._stream):
            output = step(*given)
        usual.wait_stream(self._stream)
        return output.clone()
