"""Replaying fixed-shape work as CUDA graphs. These models are small, so launches cost more than arithmetic."""

import gc
from collections.abc import Callable, Hashable

import torch
from torch import Tensor

_WARM_UP_CALLS = 4


class Replayer:
    """Runs a function as it is a few times for each shape of its inputs, then captures it. Every call is a real one.

    It keeps no function. That would tie it to its owner in a cycle, which only the garbage collector frees, and
    freeing a graph during another's capture ruins that capture.
    """

    def __init__(self) -> None:
        self._graphs: dict[Hashable, _Graph] = {}

    def __call__(self, function: Callable[..., Tensor], *inputs: Tensor) -> Tensor:
        key = function.__name__, *(tensor.shape for tensor in inputs)
        if key not in self._graphs:
            self._graphs[key] = _Graph(inputs)
        return self._graphs[key].run(function, inputs)


class _Graph:
    def __init__(self, inputs: tuple[Tensor, ...]) -> None:
        self._stream, self._graph, self._calls = torch.cuda.Stream(), torch.cuda.CUDAGraph(), 0
        self._inputs = [tensor.clone(memory_format=torch.contiguous_format) for tensor in inputs]

    def run(self, function: Callable[..., Tensor], inputs: tuple[Tensor, ...]) -> Tensor:
        for held, tensor in zip(self._inputs, inputs, strict=True):
            held.copy_(tensor)
        self._calls += 1
        if self._calls <= _WARM_UP_CALLS:
            # Capture requires that lazy set-up (workspaces, optimiser state) has happened on a side stream.
            self._stream.wait_stream(torch.cuda.current_stream())
            with torch.cuda.stream(self._stream):
                output = function(*self._inputs)
            torch.cuda.current_stream().wait_stream(self._stream)
            return output.clone()
        if self._calls == _WARM_UP_CALLS + 1:
            gc.collect()  # a traceback or a user's own cycle may still hold an earlier graph
            with torch.cuda.graph(self._graph, stream=self._stream):
                self._output = function(*self._inputs)
        self._graph.replay()
        return self._output.clone()


def padded_rows(column: Tensor, rows: int) -> Tensor:
    """Lengthened with copies of its last row, so that a short batch has a shape that was captured."""
    if len(column) == rows:
        return column
    return column[torch.arange(rows, device=column.device).clamp(max=len(column) - 1)]
