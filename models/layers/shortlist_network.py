"""The small network that ranks a shortlist."""

from typing import NamedTuple

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from models.base import DataShape
from models.layers import shortlist_walk as walk
from models.layers.basic import FeatureLinear
from models.layers.shortlist import Shortlists
from utils.sampling.temporal_graph import TemporalGraph

# Each candidate is told the list's largest value of these, so that it can be judged against the best.
_COMPARED = [walk.SENT_FRESHNESS, walk.RECEIVED_FRESHNESS, walk.SENT_LONG, walk.ACTIVATION, walk.COVISIT_WEIGHT]
_CODE_WIDTH, _ROWS_FOR_SCALING, _PADDING_LOGIT = 8, 20_000, -1e4


class Inputs(NamedTuple):
    """What the network reads of B queries with S candidates each."""

    src: Tensor
    seeds: Tensor
    context: Tensor
    nodes: Tensor
    columns: Tensor
    evidence: Tensor

    @staticmethod
    def of(src: Tensor, lists: Shortlists) -> "Inputs":
        columns = lists.columns.add(1).log_()
        context = torch.cat([lists.source_columns.log1p(), columns.amax(1)[:, _COMPARED]], 1)
        return Inputs(src, lists.seeds, context, lists.nodes, columns, lists.evidence)

    def keep(self, places: Tensor) -> "Inputs":
        """Only the candidates at places [B, K]."""
        rows = torch.arange(len(places))[:, None]
        return self._replace(
            nodes=self.nodes[rows, places], columns=self.columns[rows, places], evidence=self.evidence[rows, places]
        )


def _some(rows: Tensor) -> Tensor:
    return rows[:: 1 + len(rows) // _ROWS_FOR_SCALING]


class ScaledLinear(nn.Linear):
    """A linear layer on standardised columns. Scaling its weights instead saves two passes over the input."""

    mean: Tensor
    deviation: Tensor

    def __init__(self, inputs: int, outputs: int) -> None:
        super().__init__(inputs, outputs)
        self.register_buffer("mean", torch.zeros(inputs))
        self.register_buffer("deviation", torch.ones(inputs))

    def fit(self, rows: Tensor) -> None:
        deviation, self.mean = torch.std_mean(rows, 0, correction=0)
        self.deviation = deviation + 0.1
        self.weight.data[:, deviation == 0] = 0  # nothing can be learned about these

    def forward(self, x: Tensor) -> Tensor:
        weight = self.weight / self.deviation
        return F.linear(x, weight, self.bias - weight @ self.mean)


class RobustScale(nn.Module):
    """Features around their median, squashed so that outliers neither dominate nor hide the usual differences."""

    median: Tensor
    scale: Tensor

    def __init__(self, width: int) -> None:
        super().__init__()
        self.register_buffer("median", torch.zeros(width))
        self.register_buffer("scale", torch.zeros(width))  # stays 0 for a column that did not vary

    def fit(self, rows: Tensor) -> None:
        if width := rows.shape[1]:
            self.median[:width] = rows.median(0).values
            distance = (rows - self.median[:width]).abs()
            usual = distance.where(distance > 0, torch.nan).nanmedian(0).values
            self.scale[:width] = (1 / usual).nan_to_num(0).clamp(max=1e6)

    def forward(self, rows: Tensor, present: Tensor) -> Tensor:
        width = rows.shape[-1]
        return F.softsign((rows - self.median[:width]) * (self.scale[:width] / 3)) * (3 * present[..., None])


class Attributes(nn.Module):
    """What event and node features add to each candidate's hidden layer."""

    def __init__(self, data: DataShape, width: int) -> None:
        super().__init__()
        self.scale_events, self.scale_nodes = RobustScale(data.edge_dim), RobustScale(data.node_dim)
        self.event = FeatureLinear(data.edge_dim, _CODE_WIDTH, bias=False)
        self.liking = FeatureLinear(data.edge_dim, 1, bias=False)
        self.source, self.candidate = (FeatureLinear(data.node_dim, _CODE_WIDTH, bias=False) for _ in range(2))
        self.from_events = nn.Linear(3 * _CODE_WIDTH, width, bias=False)
        self.from_nodes = nn.Linear(2 * _CODE_WIDTH + 2, width, bias=False)

    def fit(self, train: TemporalGraph) -> None:
        self.scale_events.fit(self._of_events(train, _some(train.events.edge)))
        self.scale_nodes.fit(self._of_nodes(train, _some(train.events.nodes())))

    def forward(self, past: TemporalGraph, inputs: Inputs, hidden: Tensor) -> Tensor:
        if past.edge_features.shape[1]:
            hidden = hidden + self.from_events(self._event_codes(past, inputs))
        if past.node_features.shape[1]:
            hidden = hidden + self.from_nodes(self._node_codes(past, inputs))
        return hidden

    def _event_codes(self, past: TemporalGraph, inputs: Inputs) -> Tensor:
        """Of the pair's last event, the source's event with a seed that led here, and the candidate's latest events."""
        edges = past.tables[2][inputs.evidence >> 1]
        single, latest = edges[..., : walk.OWN_LATEST], edges[..., walk.OWN_LATEST :]
        mean = self._of_events(past, latest).sum(2) / latest.count_nonzero(2).clamp(min=1)[..., None]
        single_codes = self.event(self.scale_events(self._of_events(past, single), single > 0))
        return torch.cat([single_codes.flatten(2), self.event(self.scale_events(mean, latest[..., 0] > 0))], 2)

    def _node_codes(self, past: TemporalGraph, inputs: Inputs) -> Tensor:
        """The candidate's features, their match with the source's, and their likeness to the seeds'."""
        source, seeds, candidates = (
            self.scale_nodes(self._of_nodes(past, nodes), (nodes > 0) & (nodes < len(past.node_features)))
            for nodes in (inputs.src, past.other_end(inputs.seeds), inputs.nodes)
        )
        edges = past.tables[2][inputs.seeds >> 1]
        liking = 1 + self.liking(self.scale_events(self._of_events(past, edges), edges > 0))
        taste = (seeds * liking / torch.arange(3, 3 + walk.SEEDS)[:, None]).sum(1)
        likeness = F.normalize(candidates, dim=2) @ F.normalize(torch.stack([taste, seeds[:, 0]], 2), dim=1)
        codes = self.candidate(candidates)
        return torch.cat([codes, codes * self.source(source)[:, None], 4 * likeness], 2)

    @staticmethod
    def _of_events(past: TemporalGraph, edges: Tensor) -> Tensor:
        table = past.edge_features
        return F.embedding(edges, table) if table.shape[1] else table.new_zeros(*edges.shape, 0)

    @staticmethod
    def _of_nodes(past: TemporalGraph, nodes: Tensor) -> Tensor:
        table = past.node_features
        return F.embedding(nodes * (nodes < len(table)), table) if table.shape[1] else table.new_zeros(*nodes.shape, 0)


class ShortlistNetwork(nn.Module):
    """Logits [B, S + 1]: one for each candidate, and the last for all destinations off the list."""

    def __init__(self, data: DataShape, width: int) -> None:
        super().__init__()
        self.context = ScaledLinear(walk.SOURCE_COLUMNS + len(_COMPARED), width)
        self.from_context, self.off_list = nn.Linear(width, width), nn.Linear(width, 1)
        self.columns, self.attributes = ScaledLinear(walk.COLUMNS, width), Attributes(data, width)
        self.second, self.logit = nn.Linear(width, width // 2), nn.Linear(width // 2, 1)

    def fit_scales(self, train: TemporalGraph, inputs: Inputs) -> None:
        self.context.fit(inputs.context)
        self.columns.fit(inputs.columns.flatten(0, 1)[_some(inputs.nodes.flatten().nonzero()[:, 0])])
        self.attributes.fit(train)

    def forward(self, past: TemporalGraph, inputs: Inputs) -> Tensor:
        context = self.context(inputs.context).relu()
        hidden = self.columns(inputs.columns) + self.from_context(context)[:, None]
        hidden = self.attributes(past, inputs, hidden).relu_()
        logits = self.logit(self.second(hidden).relu())[..., 0]
        return torch.cat([logits.masked_fill(inputs.nodes == 0, _PADDING_LOGIT), self.off_list(context)], 1)
