"""Flags that several models share, as field types for their config dataclasses."""

from typing import Annotated

from utils.sampling.temporal_graph import Strategy
from utils.settings import Option

NumNeighbors = Annotated[int, Option("history entries per node", minimum=1)]
NumPartners = Annotated[int, Option("latest distinct partners per node", minimum=1, below=65)]
NeighborStrategy = Annotated[Strategy, Option("how history entries are picked")]
TimeScaling = Annotated[float, Option("α of the time_interval_aware strategy", minimum=0)]
NumLayers = Annotated[int, Option("layers", minimum=1)]
NumHeads = Annotated[int, Option("attention heads", minimum=1)]
TimeWidth = Annotated[int, Option("width of the time encoding", minimum=1)]
ChannelWidth = Annotated[int, Option("width of each input channel", minimum=1)]
SequenceLength = Annotated[int, Option("slots in a node's sequence", minimum=1)]
PatchSize = Annotated[int, Option("slots per token", minimum=1)]
DropoutRate = Annotated[float, Option("dropout rate", minimum=0, below=1)]
