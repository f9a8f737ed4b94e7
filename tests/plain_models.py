"""Slow versions of the models that have no stored reference logits: one query at a time, as their papers write them.

Each takes one of our models for its weights alone.
"""

import math

import numpy as np
import torch
from helpers import WIDTH, history, left_padded
from torch.nn import functional as F

from models.TIDFormer import SECONDS


def affine(layer, x):
    return F.linear(x.float(), layer.weight, layer.bias)


def widened(table, ids):
    return F.pad(table[list(ids)], (0, WIDTH - table.shape[1]))


def phi(encoder, gaps):
    return torch.cos(torch.tensor(gaps).double()[:, None] * encoder.frequency + encoder.shift).float()


def count_code(encoder, counts):
    return encoder.network(torch.tensor(counts).float()[:, None])


def decode(model, *parts):
    return model.decoder.logit(model.decoder.hidden(torch.cat(parts)).relu())[0]


def rotate(x, positions):
    half, out = x.shape[-1] // 2, list(x.unbind(-1))
    for i in range(half):
        angle = torch.tensor(positions) * 10000 ** (-i / half)
        out[i] = x[:, i] * angle.cos() - x[:, i + half] * angle.sin()
        out[i + half] = x[:, i + half] * angle.cos() + x[:, i] * angle.sin()
    return torch.stack(out, -1)


def attention(layer, x, positions, context=None):
    """Equation 1, head by head, on one sequence without padding. Returns the output and each head's signed map."""
    q = affine(layer.qkv, x).split(layer.qkv.widths, -1)[0]
    _, k, v = affine(layer.qkv, x if context is None else context).split(layer.qkv.widths, -1)
    q = q.view(len(x), layer.kv_heads, layer.num_maps, layer.group, -1)
    k, v = k.view(len(k), layer.kv_heads, layer.num_maps, -1), v.view(len(v), layer.kv_heads, -1)
    heads, maps = [], []
    for shared in range(layer.kv_heads):
        for member in range(layer.group):
            both = []
            for which in range(layer.num_maps):
                query, key = q[:, shared, which, member], k[:, shared, which]
                if layer.rope:
                    query, key = rotate(query, positions), rotate(key, positions)
                both.append((query @ key.T / math.sqrt(key.shape[1])).softmax(-1))
            maps.append(both[0] - layer.lambda_ * both[1] if len(both) == 2 else both[0])
            heads.append(maps[-1] @ v[:, shared])
    return affine(layer.out, torch.cat(heads, 1)), torch.stack(maps)


def feed_forward(layer, x):
    return affine(layer.down, F.gelu(affine(layer.up, x)))


def mean_of_mixer(blocks, x):
    for block in blocks:
        x = x + feed_forward(block.token_mix, block.token_norm(x.T)).T
        x = x + feed_forward(block.channel_mix, block.channel_norm(x))
    return x.mean(0)


def further_hop(events, frontier, seen, time, count):
    pool = [entry for node in frontier for entry in history(events, node, time)[-count:] if entry[0] not in seen]
    latest = {entry[0]: entry for entry in sorted(pool, key=lambda entry: entry[1])}
    return sorted(latest.values(), key=lambda entry: entry[1])[-count:]


def diffdyg_block(block, z, places):
    z = z + attention(block.attention, F.rms_norm(z, z.shape[1:], block.attention_norm.weight, 1e-6), places)[0]
    y, swiglu = F.rms_norm(z, z.shape[1:], block.feed_forward_norm.weight, 1e-6), block.swiglu
    return z + affine(swiglu.down, F.silu(affine(swiglu.gate, y)) * affine(swiglu.up, y))


def diffdyg(model, past, u, v, t):
    config = model.config

    def sequence(root):
        frontier = left_padded(history(past.events, root, t), config.num_neighbors)
        slots = [(root, 0, t, 0)] + [(*entry, 1) for entry in frontier]
        for hop in range(2, config.num_hops + 1):
            count = config.num_second_hop_neighbors
            found = further_hop(past.events, [e[0] for e in frontier], {s[0] for s in slots}, t, count)
            frontier = left_padded(found, count)
            slots += [(*entry, hop) for entry in frontier]
        return [(place, *slot) for place, slot in enumerate(slots) if slot[0]]

    sides, embeddings = [sequence(u), sequence(v)], []
    for side in sides:
        places, nodes, edges, times, hops = zip(*side, strict=True)
        timing = phi(model.time_encoder, [t - when for when in times]) * (torch.tensor(hops) > 0)[:, None]
        code = sum(count_code(model.count_encoder, [[s[1] for s in other].count(n) for n in nodes]) for other in sides)
        channels = [
            affine(model.node_channel, widened(past.node_features, nodes)),
            affine(model.edge_channel, widened(past.edge_features, edges)),
            affine(model.time_channel, timing),
            affine(model.count_channel, code),
        ]
        if config.spatial_encoding:
            channels.append(affine(model.hop_channel, torch.tensor(hops)[:, None]))
        z = torch.cat(channels, 1)
        for block in model.blocks:
            z = diffdyg_block(block, z, places)
        embeddings.append(model.output(z.mean(0)))
    return decode(model, *embeddings)


def diffdyg_plus(model, past, u, v, t):
    """The counts and ages come from the model's own layer, which test_history_features.py checks against a scan."""
    count, roots, time = model.config.num_partners, torch.tensor([u, v]), torch.tensor([t, t]).double()

    def standardised(layer, groups):
        kept = [columns for name, columns in groups.items() if name != model.config.without]
        return (torch.cat(kept, -1) - layer.mean) / layer.deviation

    def partners(root):
        entries = history(past.events, root, t)[-8 * count :]
        return left_padded([e for k, e in enumerate(entries) if e[0] not in [f[0] for f in entries[k + 1 :]]], count)

    sides = [partners(u), partners(v)]
    nodes = torch.tensor([[entry[0] for entry in side] for side in sides])
    pair = F.silu(
        affine(model.pair_code, standardised(model.ends, model.features.of_ends(past, roots, time)).flatten())
    )
    ties, embeddings = standardised(model.partners, model.features.of_partners(past, nodes, roots, time)), []
    for end, side in enumerate(sides):
        tokens = {
            0: affine(model.first_tokens, torch.cat([pair, widened(past.node_features, [(u, v)[end]])[0].asinh()]))
        }
        for slot, (node, edge, _) in enumerate(side):
            if node:
                features = torch.cat([widened(past.node_features, [node]), widened(past.edge_features, [edge])], 1)
                tokens[slot + 1] = F.silu(affine(model.other_tokens, torch.cat([ties[end, slot], features[0].asinh()])))
        z = torch.stack(list(tokens.values())) + model.sides[end, 0]
        for block in model.blocks:
            z = diffdyg_block(block, z, list(tokens))
        embeddings.append(model.output(z.mean(0)))
    return decode(model, *embeddings, pair)


def repeat_mixer(model, past, u, v, t):
    count, events = model.config.num_neighbors, past.events
    (s_0, s_1), (o_0, o_1) = model.side.weight, model.order.weight

    def rows(layer, slots, *markers):
        nodes, edges, times = zip(*slots, strict=True)
        timing = phi(model.time_encoder, [t - when for when in times]) * (torch.tensor(nodes) > 0)[:, None]
        return affine(
            layer, torch.cat([widened(past.edge_features, edges), timing, torch.cat(markers).expand(count, -1)], 1)
        )

    def first_order(a, b):
        return left_padded([e for e in history(events, a, t) if e[0] == b][-10:] or history(events, a, t), count)

    def second_order(root, against):
        joined, targets = [], {entry[0] for entry in against}
        for w, _, _ in history(events, root, t)[-min(5, count) :]:
            own = history(events, w, t)
            anchors = [place for place, entry in enumerate(own) if entry[0] in targets][-10:]
            reach = min(len(own) // len(anchors), 16) if anchors else 0
            joined += [e for p, e in enumerate(own) if not anchors or any(a - reach <= p <= a for a in anchors)]
        return left_padded(joined, count)

    def correlation(a, b):
        x, y = ([t - entry[2] for entry in slots] for slots in (a, b))
        return float(np.corrcoef(x, y)[0, 1]) if np.ptp(x) and np.ptp(y) else 0.0

    f_u, f_v = first_order(u, v), first_order(v, u)
    x = torch.cat([rows(model.first_projection, f_u, s_1, o_0), rows(model.first_projection, f_v, s_0, o_0)])
    order = sorted(range(2 * count), key=lambda place: ((f_u + f_v)[place][0] > 0, (f_u + f_v)[place][2]))
    z = mean_of_mixer(model.first_mixer, x[order])
    if model.config.high_order:
        a_u, a_v = (left_padded(history(events, root, t), count) for root in (u, v))
        b_u, b_v, layer = second_order(u, a_v), second_order(v, a_u), model.second_projection
        gate = mean_of_mixer(model.second_mixer, torch.cat([rows(layer, a_u, s_1, o_0), rows(layer, b_v, s_0, o_1)]))
        value = mean_of_mixer(model.second_mixer, torch.cat([rows(layer, a_v, s_0, o_0), rows(layer, b_u, o_1, s_1)]))
        weights = torch.tensor([correlation(f_u, f_v), correlation(b_u, b_v)]).softmax(0)
        z = weights[0] * z + weights[1] * gate.sigmoid() * value.tanh()
    return decode(model, z)


class PlainCNEN:
    def __init__(self, model, past, slot_of):
        self.model, self.past, self.slot_of = model, past, slot_of
        self.tables = {size: {} for size in (model.config.memory_dim, model.config.memory_dim // 4)}

    def sequence(self, root, t):
        length = self.model.config.max_input_sequence_length
        return [(root, 0, t), *history(self.past.events, root, t)[-(length - 1) :]]

    def observe(self, events):
        rows = list(zip(events.src.tolist(), events.dst.tolist(), events.time.tolist(), strict=True))
        writes = [(u, w) for u, v, t in rows for w, _, _ in self.sequence(v, t)]
        writes += [(v, w) for u, v, t in rows for w, _, _ in self.sequence(u, t)]
        writes += [(w, v) for u, v, t in rows for w, _, _ in self.sequence(u, t)]
        writes += [(w, u) for u, v, t in rows for w, _, _ in self.sequence(v, t)]
        for size, table in self.tables.items():
            slots = self.slot_of(torch.arange(100), size).tolist()
            for owner, node in writes:
                table.setdefault(owner, {})[slots[node]] = node

    def __call__(self, u, v, t):
        model, past, embeddings = self.model, self.past, []
        for own, other in ((u, v), (v, u)):
            slots = self.sequence(own, t)
            nodes, edges, times = zip(
                *slots + [(0, 0, 0.0)] * (model.config.max_input_sequence_length - len(slots)), strict=True
            )
            structure = [
                [
                    len(table.get(a, {}).items() & table.get(w, {}).items())
                    for table in self.tables.values()
                    for a in (own, other)
                ]
                + [w == other]
                for w in nodes
            ]
            timing = phi(model.time_encoder, [t - when for when in times]) * (torch.tensor(nodes) > 0)[:, None]
            inputs = (
                widened(past.node_features, nodes),
                widened(past.edge_features, edges),
                timing,
                torch.tensor(structure),
            )
            layers = model.node_channel, model.edge_channel, model.time_channel, model.structure_channel
            x = torch.cat([affine(layer, part) for layer, part in zip(layers, inputs, strict=True)], 1)
            for layer in model.layers:
                x = layer[3](affine(layer[0], x).relu())
            embeddings.append(model.output(x.mean(0)))
        return decode(model, *embeddings)


class PlainTPNet:
    def __init__(self, model, past):
        self.model, self.past, self.clock = model, past, 0.0
        self.levels = list(model.walks.double().unbind(1))

    def retime(self, t):
        unit = self.model.config.snapshot_seconds
        return unit * len({when for when in self.past.events.time.tolist() if when < t}) if unit else t

    def observe(self, events):
        rate, times = self.model.config.rp_time_decay_weight, [self.retime(t) for t in events.time.tolist()]
        self.levels = [h * math.exp(-rate * level * (times[-1] - self.clock)) for level, h in enumerate(self.levels)]
        self.clock = times[-1]
        for level in range(len(self.levels) - 1, 0, -1):
            for u, v, t in zip(events.src.tolist(), events.dst.tolist(), times, strict=True):
                self.levels[level][u] += math.exp(-rate * (self.clock - t)) * self.levels[level - 1][v]
                self.levels[level][v] += math.exp(-rate * (self.clock - t)) * self.levels[level - 1][u]

    def pair(self, a, b):
        stacked = torch.stack([level[node] for node in (a, b) for level in self.levels])
        return self.model.pair_encoder((stacked @ stacked.T).flatten().clamp(min=0).log1p().float())

    def __call__(self, u, v, t):
        model, past, embeddings = self.model, self.past, []
        for root in (u, v):
            nodes, edges, times = zip(
                *left_padded(history(past.events, root, t), model.config.num_neighbors), strict=True
            )
            timing = phi(model.time_encoder, [math.log1p(self.retime(t) - self.retime(when)) for when in times])
            relative = torch.stack([torch.cat([self.pair(w, u), self.pair(w, v)]) for w in nodes])
            x = torch.cat([widened(past.node_features, nodes), timing, widened(past.edge_features, edges), relative], 1)
            embeddings.append(mean_of_mixer(model.blocks, model.projection_out(affine(model.projection, x).relu())))
        return decode(model, *embeddings, self.pair(u, v))


def interaction_code(model, past, u, v, t):
    """TIDFormer's BIE for both sides, with steps 3 and 4 reading each neighbour's own history."""
    count, beta = model.config.num_neighbors, model.config.bie_beta
    s_u, s_v = ([entry[0] for entry in left_padded(history(past.events, root, t), count)] for root in (u, v))
    c_u, c_v = ({w: slots.count(w) for w in s_u + s_v} for slots in (s_u, s_v))
    if u in s_v:
        c_u[u] = s_v.count(u)
    if v in s_u:
        c_v[v] = s_u.count(v)
    n_u, n_v = set(s_u) - {0, v}, set(s_v) - {0, u}
    for own, others, counts in ((n_u, n_v, c_v), (n_v, n_u, c_u)):
        reached = {entry[0] for node in others for entry in history(past.events, node, t)[-count:]}
        counts.update(dict.fromkeys(own & reached if beta else (), beta))
    return torch.stack(
        [
            count_code(f, [slots.count(w) for w in slots]) + count_code(f, [counts[w] for w in slots])
            for f, slots, counts in ((model.src_counts, s_u, c_v), (model.dst_counts, s_v, c_u))
        ]
    )


def tidformer(model, past, u, v, t):
    config, embeddings = model.config, []
    count, window, unit = config.num_neighbors, config.trend_window, SECONDS.get(config.calendar_unit)
    bie = affine(model.count_channel, interaction_code(model, past, u, v, t))
    for root, code in zip((u, v), bie, strict=True):
        nodes, edges, times = zip(*left_padded(history(past.events, root, t), count), strict=True)
        gaps, real = [t - when for when in times], (torch.tensor(nodes) > 0)[:, None]
        calendar = torch.tensor([[(gap // unit if unit else gap) / config.num_segments] for gap in gaps])
        mte = torch.cat([phi(model.time_encoder, gaps), calendar.expand(-1, config.time_feat_dim)], 1) * real
        around = [np.arange(window) + slot - (window - 1) // 2 for slot in range(count)]
        trend = torch.tensor([[np.take(nodes, slots, mode="clip").mean()] for slots in around])
        season = torch.tensor(nodes)[:, None] - trend
        ste = [affine(model.season, F.normalize(season, dim=0)), affine(model.trend, F.normalize(trend, dim=0))]
        channels = [
            affine(model.node_channel, widened(past.node_features, nodes)),
            affine(model.edge_channel, widened(past.edge_features, edges)),
            affine(model.time_channel, mte),
            affine(model.trend_channel, torch.cat(ste, 1) * real),
            code,
        ]
        x = affine(model.reduce, torch.cat(channels, 1))
        for block in model.blocks:
            x = x + attention(block.attention, block.attention_norm(x), None)[0]
            x = x + feed_forward(block.feed_forward, block.feed_forward_norm(x))
        embeddings.append((model.token_weight(x) * x).sum(0))
    p = affine(model.pair_channel, torch.cat(list(bie), 1))
    return decode(model, *embeddings, (model.pair_weight(p) * p).sum(0))


def block_recurrent(network, x):
    """Segment by segment and block by block, carrying a cache and a state."""

    def attend(q, k, v, scales=None, mask=None, positions=None):
        heads = []
        for query in q.view(len(q), -1, k.shape[1]).unbind(1):
            key = k
            if scales is not None:
                query, key = F.normalize(query) * scales.query, F.normalize(key) * scales.key
            if positions is not None:
                width = k.shape[1]
                zeta = ((2 * torch.arange(width // 2) + 0.4 * width) / (1.4 * width)).repeat(2)
                factor = zeta ** ((torch.tensor(positions)[:, None] - network.block) / 512)
                query, key = rotate(query, positions[-len(q) :]) * factor[-len(q) :], rotate(key, positions) / factor
            scores = query @ key.T / math.sqrt(k.shape[1])
            heads.append((scores if mask is None else scores.masked_fill(mask, -math.inf)).softmax(-1) @ v)
        return torch.stack(heads, 1)

    memory, outputs = network.layers[0].state, []
    state, caches = memory.initial, {}
    for segment in x.split(
        [size for size in [len(x) % network.segment] + [network.segment] * (len(x) // network.segment) if size]
    ):
        for z in segment.split(network.block):
            for layer in network.layers:
                y = layer.norm(z)
                k, v = layer.kv(y).chunk(2, 1)
                keys, values = (
                    torch.cat([old, new]) for old, new in zip(caches.get(layer, (k[:0], v[:0])), (k, v), strict=True)
                )
                caches[layer] = k, v
                future = torch.ones(len(z), len(keys)).triu(len(keys) - len(z) + 1).bool()
                positions = list(range(2 * network.block))[-len(keys) :]
                mixed = attend(layer.query(y), keys, values, layer.scales, future, positions).flatten(1)
                if layer.state is not None:
                    normed = memory.norm(state) + memory.position
                    state_k, state_v = memory.kv(normed).chunk(2, 1)
                    read = attend(memory.read_query(y), state_k, state_v, memory.read_scales)
                    mixed = torch.cat([mixed, read.flatten(1)], 1)
                    own = attend(memory.own_query(normed), state_k, state_v, memory.own_scales)
                    block = attend(memory.block_query(normed), k, v, memory.block_scales)
                    written = memory.update(memory.join(torch.cat([own, block], 2).flatten(1)))
                    state = memory.gate.sigmoid() * written + (1 - memory.gate.sigmoid()) * state
                z = z + layer.out(mixed)
                z = z + layer.down(
                    layer.up(layer.feed_forward_norm(z)) * F.gelu(layer.gate(layer.feed_forward_norm(z)))
                )
            outputs.append(z)
        if len(segment) == network.segment:
            state, caches = state.detach(), {layer: (k.detach(), v.detach()) for layer, (k, v) in caches.items()}
        else:
            state, caches = memory.initial, {}
    return torch.cat(outputs)


def hot(model, past, u, v, t):
    config = model.config
    length = (
        math.ceil((1 + config.max_input_sequence_length * (1 + config.num2hop)) / config.patch_size) * config.patch_size
    )

    def sequence(root):
        first = history(past.events, root, t)[-config.max_input_sequence_length :]
        second = [e for w, _, _ in first[::-1] for e in left_padded(history(past.events, w, t), config.num2hop) if e[0]]
        slots = [(root, 0, t, 0), *((*e, 0) for e in second), *((*e, 1) for e in first)]
        return slots + [(0, 0, 0.0, 0)] * (length - len(slots))

    sides, tokens = [sequence(u), sequence(v)], []
    for side in sides:
        nodes, edges, times, first_hop = zip(*side, strict=True)
        angle = (t - torch.tensor(times).double())[:, None] * model.time_encoder.frequency
        timing = torch.stack([angle.cos(), angle.sin()], 2).flatten(1) * (torch.tensor(nodes) > 0)[:, None]
        code = sum(
            count_code(f, [[slot[0] for slot in other].count(w) * (w > 0) for w in nodes])
            for f, other in zip((model.src_counts, model.dst_counts), sides, strict=True)
        )
        marked = torch.cat([widened(past.node_features, nodes), torch.tensor([[hop, 1 - hop] for hop in first_hop])], 1)
        layers = model.node_channel, model.edge_channel, model.time_channel, model.count_channel
        inputs = marked, widened(past.edge_features, edges), timing, code
        tokens += [affine(f, x.reshape(length // config.patch_size, -1)) for f, x in zip(layers, inputs, strict=True)]
    return decode(model, *model.output(block_recurrent(model.network, torch.cat(tokens, 1)).mean(0).view(2, -1)))
