"""The compiled walk from a source outwards, which finds its likely destinations and counts the evidence for each.

    source ── partner ── peer ── the peer's other partners

The source's latest partners are the *seeds*. A *peer* is another node that met a seed. A *co-visit* is a peer's event
just before or after the one with the seed. Every step has a fixed budget, so a walk costs the same in any graph.
"""

from typing import NamedTuple

import numpy as np

from models.layers.shortlist_compiler import kernel, step

Array = np.ndarray
# A node's entries below a cutoff: their start and count in the index's first run, their start in its second, and
# their count in both.
History = tuple[int, int, int, int]

OWN_ENTRIES = 2048  # of the source's, the latest
SEEDS = 24
FIRST_SEED_ENTRIES, LAST_SEED_ENTRIES = 128, 16  # searched for peers
COVISITS_EACH_WAY = 4
CLOSEST_PEERS, PEER_ENTRIES = 40, 16
DESTINATION_ENTRIES = 12
LATEST_EVENTS = 64  # of the whole graph; popularity is counted anew after each such block
POPULAR_EVENTS, POPULAR_IN_FULL = 2**17, 768  # how far back popularity looks, and how far without skipping events
LONG_AGO = 2.0**22  # in events or ticks. Freshness is this over an age, so that 0 can stand for "never".

HASH_BITS = 15
MOST_NODES = 2**14  # more than the budgets above can reach

# fmt: off
# A candidate's columns. First, what the source's own events say of it.
(
    SENT, RECEIVED, SENT_MOMENTS, SENT_FRESHNESS, RECEIVED_FRESHNESS, FIRST_FRESHNESS, SECOND_FRESHNESS,
    MET_IN_EVENTS, MET_IN_MOMENTS, MET_IN_PARTNERS, SENT_SHORT, SENT_LONG, SENT_SHARE, FOLLOWED, ANSWERED, BUSY_SINCE,
    IS_SOURCE, SENT_IN_WINDOWS,
) = range(18)
PAIR_END = SENT_IN_WINDOWS + 6
# Then what the walk adds up.
(
    COVISITS, COVISIT_WEIGHT, COVISITS_AFTER, COVISITS_OF_LATEST, FRESH_COVISITS, CLOSE_COVISITS, COVISIT_SEEDS,
    SHARED, SIMILARITY, FRESH_SIMILARITY, PEERS_CHOICE, FRESH_PEERS_CHOICE, POPULAR, PROMISE, WALK_END,
) = range(PAIR_END, PAIR_END + 15)
# Then what its own events say.
(
    PEERS_AMONG_LATEST, PARTNERS_AMONG_LATEST, EVENTS, LAST_FRESHNESS, LAST_SENT_FRESHNESS, OLDEST_FRESHNESS,
    LAST_IN_EVENTS, PACE_4, PACE_16, PACE_64, SENT_AMONG_LATEST, CHANGES_AMONG_LATEST, EVENTS_IN_WINDOWS,
) = range(WALK_END, WALK_END + 13)
COLUMNS = EVENTS_IN_WINDOWS + 6
# The source's columns.
(
    OWN_EVENTS, OWN_SENT, OWN_MOMENTS, OWN_PARTNERS, OWN_REPEATS, OWN_LATEST_REPEATS, OWN_FRESHNESS,
    OWN_OLDEST_FRESHNESS, OWN_LAST_WAS_SENT, SOURCE_COLUMNS,
) = range(10)
# What is noted of each node that a walk reaches.
NODE, PLACE, IS_DESTINATION, LAST_MET, LAST_MOMENT, COVISITED_FROM, PEER_OF, PEERS_FROM, NOTES = range(9)
# The entries that a candidate's event features are read from.
WITH_SOURCE, WITH_SEED, OWN_LATEST = range(3)
EVIDENCE = OWN_LATEST + 4
# fmt: on


class Run(NamedTuple):
    """A SortedRun's arrays."""

    groups: Array
    starts: Array
    keys: Array


class Graph(NamedTuple):
    first: Run
    second: Run
    ends: Array
    times: Array


class Queries(NamedTuple):
    src: Array
    time: Array
    cutoff: Array
    window_starts: Array  # [B, windows], as cutoffs


class Scratch(NamedTuple):
    """Each node that a walk reaches gets the next slot, from 1. So partners come first, the latest in slot 1."""

    slot_at: Array  # a hash table of slots; its last cell counts them
    notes: Array  # [slots, NOTES]
    pair: Array  # [partners, PAIR_END]
    sums: Array  # [slots, WALK_END - PAIR_END]
    worth: Array  # [slots], what `_choose` chooses by
    chosen: Array
    popular: Array
    popularity: Array


class Found(NamedTuple):
    """The results, which start as zeros."""

    nodes: Array  # [B, S], the most promising first
    columns: Array  # [B, S, COLUMNS]
    evidence: Array  # [B, S, EVIDENCE]
    led_by: Array  # [B, S, 3], a bit for each seed that leads to the node: by a co-visit, directly, and through a peer
    source_columns: Array  # [B, SOURCE_COLUMNS]
    seeds: Array  # [B, SEEDS], the source's last entry with each


@step
def _bisect(values: Array, low: int, high: int, value: int) -> int:
    while low < high:
        middle = (low + high) >> 1
        if values[middle] < value:
            low = middle + 1
        else:
            high = middle
    return low


@step
def _count_below(keys: Array, start: int, count: int, cutoff: int) -> int:
    """Of one group's entries. Searched from the latest backwards, since most cutoffs are recent."""
    bound, high, stride = (keys[start] >> 32 << 32) | cutoff, start + count, 1
    while high - stride >= start and keys[high - stride] >= bound:
        high -= stride
        stride *= 4
    return _bisect(keys, max(start, high - stride + 1), high, bound) - start


@step
def _find(run: Run, node: int, cutoff: int) -> tuple[int, int]:
    size = len(run.groups) - 1
    if size == 0:
        return 0, 0
    # Ids count from 1, so only the ids without events leave a node's rank in doubt.
    missing = run.groups[size - 1] - size
    high = max(0, min(node - 1, size))
    rank = _bisect(run.groups, min(high, max(0, node - 1 - missing)), high, node)
    if run.groups[rank] != node:
        return 0, 0
    start = run.starts[rank]
    return start, _count_below(run.keys, start, run.starts[rank + 1] - start, cutoff)


@step
def _history(graph: Graph, node: int, cutoff: int) -> History:
    start, count = _find(graph.first, node, cutoff)
    later_start, later_count = _find(graph.second, node, cutoff)
    return start, count, later_start, count + later_count


@step
def _entry(graph: Graph, history: History, rank: int) -> int:
    start, count, later_start, _ = history
    key = graph.first.keys[start + rank] if rank < count else graph.second.keys[later_start + rank - count]
    return key & 0xFFFFFFFF


@step
def _rank(graph: Graph, history: History, entry: int) -> int:
    """How many of the history's entries are below this one."""
    start, count, later_start, size = history
    later = _count_below(graph.second.keys, later_start, size - count, entry)
    return count + later if later else _count_below(graph.first.keys, start, count, entry)


@step
def _place(scratch: Scratch, node: int) -> int:
    """The hash table's cell that holds the node's slot, or else the empty one that would."""
    place = (node * 0x9E3779B1 & 0xFFFFFFFF) >> (32 - HASH_BITS)
    while scratch.slot_at[place] and scratch.notes[scratch.slot_at[place], NODE] != node:
        place = (place + 1) & (2**HASH_BITS - 1)
    return place


@step
def _slot(scratch: Scratch, node: int) -> int:
    place = _place(scratch, node)
    if not scratch.slot_at[place]:
        slot = scratch.slot_at[-1] + 1
        scratch.slot_at[place] = scratch.slot_at[-1] = slot
        for note in range(NOTES):
            scratch.notes[slot, note] = 0
        for column in range(WALK_END - PAIR_END):
            scratch.sums[slot, column] = 0
        scratch.notes[slot, NODE], scratch.notes[slot, PLACE] = node, place
    return scratch.slot_at[place]


@step
def _reach(graph: Graph, scratch: Scratch, entry: int) -> int:
    """The slot of the node at an entry's other end."""
    slot = _slot(scratch, graph.ends[entry ^ 1])
    scratch.notes[slot, IS_DESTINATION] |= ~entry & 1
    return slot


@step
def _forget(scratch: Scratch) -> None:
    for slot in range(1, scratch.slot_at[-1] + 1):
        scratch.slot_at[scratch.notes[slot, PLACE]] = 0
    scratch.slot_at[-1] = 0


@step
def _choose(scratch: Scratch, slots: int, most: int) -> int:
    """Put the slots of the highest positive worth in `chosen`, the best first, and return how many they are."""
    worth, chosen, count = scratch.worth, scratch.chosen, 0
    for slot in range(1, slots + 1):
        if worth[slot] > (worth[chosen[most - 1]] if count == most else 0):
            count = min(count + 1, most)
            place = count - 1
            while place and worth[chosen[place - 1]] < worth[slot]:
                chosen[place] = chosen[place - 1]
                place -= 1
            chosen[place] = slot
    return count


@step
def _freshness(age: float) -> float:
    return LONG_AGO / (1 + age)


@step
def _nearness(entry: int, other: int, cutoff: int) -> float:
    """From 1 down to 0 as two entries lie further apart, by the share of all past events that is between them."""
    scale = 8 + cutoff / 200
    return scale / (scale + abs(entry - other))


@step
def _count_popular(graph: Graph, scratch: Scratch, cutoff: int) -> None:
    """Count destinations in a sample of events that thins out with age, so that every time scale has the same say."""
    age = 1
    while age < min(POPULAR_EVENTS, cutoff // 2):
        scratch.sums[_reach(graph, scratch, cutoff - 2 * age), 0] += 1
        age += 1 + age // POPULAR_IN_FULL
    slots = scratch.slot_at[-1]
    for slot in range(1, slots + 1):
        scratch.worth[slot] = scratch.sums[slot, 0]
    count = _choose(scratch, slots, len(scratch.popular))
    for place in range(len(scratch.popular)):
        scratch.popular[place] = scratch.notes[scratch.chosen[place], NODE] if place < count else 0
        scratch.popularity[place] = scratch.worth[scratch.chosen[place]]
    _forget(scratch)


@step
def _read_source(graph: Graph, scratch: Scratch, queries: Queries, row: int, tick: float, own: Array) -> None:
    """Give each partner a slot and its pair columns. A *moment* is a distinct time among the source's events."""
    now, cutoff = queries.time[row], queries.cutoff[row]
    history = _history(graph, queries.src[row], cutoff)
    size, notes = history[3], scratch.notes
    moment, moment_time, next_sent_to = 0, now, 0
    for rank in range(size - 1, max(size - OWN_ENTRIES, 0) - 1, -1):
        entry = _entry(graph, history, rank)
        slot, time = _slot(scratch, graph.ends[entry ^ 1]), graph.times[entry >> 1]
        moment += time != moment_time
        moment_time, fresh, pair = time, _freshness((now - time) / tick), scratch.pair[slot]
        if not notes[slot, LAST_MET]:
            notes[slot, LAST_MET], notes[slot, IS_DESTINATION] = entry, 1
            for column in range(PAIR_END):
                pair[column] = 0
            pair[MET_IN_EVENTS] = _freshness((cutoff - entry) / 2)
            pair[MET_IN_MOMENTS], pair[MET_IN_PARTNERS] = OWN_ENTRIES / moment, OWN_ENTRIES / slot
            pair[IS_SOURCE] = notes[slot, NODE] == queries.src[row]
        pair[FIRST_FRESHNESS] = own[OWN_OLDEST_FRESHNESS] = fresh
        if rank == size - 1:
            own[OWN_FRESHNESS], own[OWN_LAST_WAS_SENT] = fresh, ~entry & 1
        if slot == 1 and next_sent_to:
            scratch.pair[next_sent_to, FOLLOWED] += 1
        if entry & 1:
            pair[RECEIVED] += 1
            pair[RECEIVED_FRESHNESS] = max(pair[RECEIVED_FRESHNESS], fresh)
            pair[ANSWERED] += next_sent_to == slot
            continue
        next_sent_to = slot
        pair[SENT] += 1
        own[OWN_SENT] += 1
        if notes[slot, LAST_MOMENT] != moment:
            notes[slot, LAST_MOMENT] = moment
            if pair[SENT_MOMENTS]:
                own[OWN_REPEATS] += 1
                own[OWN_LATEST_REPEATS] += slot <= 4
                pair[SECOND_FRESHNESS] = max(pair[SECOND_FRESHNESS], fresh)
            pair[SENT_MOMENTS] += 1
            pair[SENT_FRESHNESS] = max(pair[SENT_FRESHNESS], fresh)
            pair[SENT_SHORT] += 100 / (2 + moment) ** 2
            pair[SENT_LONG] += 100 / (10 + moment)
        for window in range(queries.window_starts.shape[1]):
            pair[SENT_IN_WINDOWS + window] += entry >= queries.window_starts[row, window]
    own[OWN_EVENTS], own[OWN_MOMENTS], own[OWN_PARTNERS] = size, moment, scratch.slot_at[-1]


@step
def _visit_peers(graph: Graph, scratch: Scratch, src: int, seed: int, cutoff: int) -> None:
    """Add up the peers of one seed, and their co-visits."""
    notes, sums, bit = scratch.notes, scratch.sums, 1 << (seed - 1)
    history = _history(graph, notes[seed, NODE], cutoff)
    size = history[3]
    budget = min(size, max(LAST_SEED_ENTRIES, 2 * FIRST_SEED_ENTRIES // (1 + seed)))
    is_latest = scratch.pair[seed, MET_IN_MOMENTS] == OWN_ENTRIES
    seed_weight = 100 / (2 + seed) / np.sqrt(budget)
    for rank in range(size - 1, size - 1 - budget, -1):
        bridge = _entry(graph, history, rank)
        node = graph.ends[bridge ^ 1]
        if node == src:
            continue
        peer = _reach(graph, scratch, bridge)
        if notes[peer, PEER_OF] & bit:
            continue
        notes[peer, PEER_OF] |= bit
        together = _nearness(bridge, notes[seed, LAST_MET], cutoff)
        sums[peer, SHARED - PAIR_END] += 1
        sums[peer, SIMILARITY - PAIR_END] += seed_weight * (1 + together)
        sums[peer, FRESH_SIMILARITY - PAIR_END] += 10 * seed_weight * _nearness(bridge, cutoff, cutoff)

        theirs = _history(graph, node, cutoff)
        middle = _rank(graph, theirs, bridge ^ 1)
        for near in range(max(0, middle - COVISITS_EACH_WAY), min(theirs[3], middle + COVISITS_EACH_WAY + 1)):
            entry = _entry(graph, theirs, near)
            slot = _reach(graph, scratch, entry)
            if slot == seed:
                continue
            weight = 10 * seed_weight / (1 + abs(near - middle))
            sums[slot, COVISITS - PAIR_END] += 1
            sums[slot, COVISIT_WEIGHT - PAIR_END] += weight
            sums[slot, COVISITS_AFTER - PAIR_END] += weight * (near > middle)
            sums[slot, COVISITS_OF_LATEST - PAIR_END] += weight * is_latest
            sums[slot, FRESH_COVISITS - PAIR_END] += 10 * weight * _nearness(entry, cutoff, cutoff)
            sums[slot, CLOSE_COVISITS - PAIR_END] += weight * _nearness(entry, bridge, cutoff)
            sums[slot, COVISIT_SEEDS - PAIR_END] += not notes[slot, COVISITED_FROM] & bit
            notes[slot, COVISITED_FROM] |= bit


@step
def _follow_peers(graph: Graph, scratch: Scratch, cutoff: int) -> None:
    """Add up what the most similar peers did last."""
    sums, slots = scratch.sums, scratch.slot_at[-1]
    for slot in range(1, slots + 1):
        scratch.worth[slot] = sums[slot, SIMILARITY - PAIR_END]
    for place in range(_choose(scratch, slots, CLOSEST_PEERS)):
        peer = scratch.chosen[place]
        history = _history(graph, scratch.notes[peer, NODE], cutoff)
        for rank in range(max(0, history[3] - PEER_ENTRIES), history[3]):
            entry = _entry(graph, history, rank)
            slot = _reach(graph, scratch, entry)
            scratch.notes[slot, PEERS_FROM] |= scratch.notes[peer, PEER_OF]
            sums[slot, PEERS_CHOICE - PAIR_END] += scratch.worth[peer]
            sums[slot, FRESH_PEERS_CHOICE - PAIR_END] += 10 * scratch.worth[peer] * _nearness(entry, cutoff, cutoff)


@step
def _add_popular(graph: Graph, scratch: Scratch, cutoff: int) -> None:
    for entry in range(cutoff - 2, max(0, cutoff - 2 - 2 * LATEST_EVENTS), -2):
        scratch.sums[_reach(graph, scratch, entry), POPULAR - PAIR_END] += 4
    for place in range(len(scratch.popular)):
        if scratch.popular[place]:
            slot = _slot(scratch, scratch.popular[place])
            scratch.notes[slot, IS_DESTINATION] = 1
            scratch.sums[slot, POPULAR - PAIR_END] += scratch.popularity[place]


@step
def _choose_candidates(scratch: Scratch, src: int, own: Array, length: int) -> int:
    """Each kind of evidence shares out one vote among the nodes. Those with the most votes are listed."""
    notes, sums, worth = scratch.notes, scratch.sums, scratch.worth
    slots, partners = scratch.slot_at[-1], int(own[OWN_PARTNERS])
    repeats = (own[OWN_REPEATS] + 0.5) / (own[OWN_SENT] + 1)
    habit = 0.0
    for slot in range(1, partners + 1):
        habit += scratch.pair[slot, SENT_LONG]
    for slot in range(1, slots + 1):
        worth[slot] = 0
    for slot in range(1, partners + 1):
        pair = scratch.pair[slot]
        pair[SENT_SHARE] = 100 * pair[SENT_MOMENTS] / own[OWN_MOMENTS]
        rate = np.sqrt(repeats) if pair[SENT] else 1.0
        worth[slot] = 4 * rate * (pair[SENT_LONG] / (habit + 1) + 1 / (slot + 3))
    for column in (COVISIT_WEIGHT, FRESH_COVISITS, FRESH_PEERS_CHOICE, FRESH_SIMILARITY, POPULAR):
        total = 1e-9
        for slot in range(1, slots + 1):
            total += sums[slot, column - PAIR_END]
        for slot in range(1, slots + 1):
            worth[slot] += sums[slot, column - PAIR_END] * notes[slot, IS_DESTINATION] / total
    for slot in range(1, slots + 1):
        sums[slot, PROMISE - PAIR_END] = 1000 * worth[slot]
        if slot > partners and notes[slot, NODE] == src:
            worth[slot] = 0

    most_partners = length - length // 4  # the rest is kept for destinations that are new to the source
    if partners > most_partners:
        kept = _choose(scratch, partners, most_partners)
        for slot in range(1, partners + 1):
            worth[slot] = 0
        for place in range(kept):
            worth[scratch.chosen[place]] = sums[scratch.chosen[place], PROMISE - PAIR_END] / 1000
    return _choose(scratch, slots, length)


@step
def _pace(graph: Graph, history: History, count: int, cutoff: int) -> float:
    """A node's share of the graph's entries since its `count`th latest, or since its first."""
    count = min(count, history[3])
    return count / (cutoff - _entry(graph, history, history[3] - count) + 2 * LATEST_EVENTS) if count else 0.0


@step
def _read_candidate(
    graph: Graph, scratch: Scratch, queries: Queries, row: int, tick: float, slot: int, columns: Array, evidence: Array
) -> None:
    now, cutoff, notes = queries.time[row], queries.cutoff[row], scratch.notes
    history = _history(graph, notes[slot, NODE], cutoff)
    size = history[3]
    if notes[slot, LAST_MET]:
        for column in range(PAIR_END):
            columns[column] = scratch.pair[slot, column]
        columns[BUSY_SINCE] = size - _rank(graph, history, notes[slot, LAST_MET] | 1)
        evidence[WITH_SOURCE] = notes[slot, LAST_MET]
    for column in range(PAIR_END, WALK_END):
        columns[column] = scratch.sums[slot, column - PAIR_END]
    for seed in range(SEEDS, 0, -1):
        if notes[slot, COVISITED_FROM] >> (seed - 1) & 1:
            evidence[WITH_SEED] = notes[seed, LAST_MET]

    previous = 0
    for back in range(min(size, DESTINATION_ENTRIES)):
        entry = _entry(graph, history, size - 1 - back)
        node = graph.ends[entry ^ 1]
        if back < EVIDENCE - OWN_LATEST:
            evidence[OWN_LATEST + back] = entry
        if not entry & 1:
            if not columns[SENT_AMONG_LATEST]:
                columns[LAST_SENT_FRESHNESS] = _freshness((now - graph.times[entry >> 1]) / tick)
            columns[SENT_AMONG_LATEST] += 1
        if node != previous:
            previous, other = node, scratch.slot_at[_place(scratch, node)]  # slot 0 holds zeros
            columns[CHANGES_AMONG_LATEST] += 1
            columns[PEERS_AMONG_LATEST] += scratch.sums[other, SIMILARITY - PAIR_END]
            columns[PARTNERS_AMONG_LATEST] += notes[other, LAST_MET] > 0

    last, oldest = _entry(graph, history, size - 1), _entry(graph, history, 0)
    columns[EVENTS], columns[LAST_IN_EVENTS] = size, _freshness((cutoff - last) / 2)
    columns[LAST_FRESHNESS] = _freshness((now - graph.times[last >> 1]) / tick)
    columns[OLDEST_FRESHNESS] = _freshness((now - graph.times[oldest >> 1]) / tick)
    for number in range(3):
        columns[PACE_4 + number] = LONG_AGO * _pace(graph, history, 4 << 2 * number, cutoff)
    for window in range(queries.window_starts.shape[1]):
        columns[EVENTS_IN_WINDOWS + window] = size - _rank(graph, history, queries.window_starts[row, window])


@kernel
def walk(graph: Graph, scratch: Scratch, queries: Queries, tick: float, found: Found) -> None:
    """Fill in `found`. Queries in time order share the counting of popularity."""
    counted_at = -1
    for row in range(len(queries.src)):
        src, cutoff, own = queries.src[row], queries.cutoff[row], found.source_columns[row]
        block_start = cutoff - (cutoff - 2) % (2 * LATEST_EVENTS)
        if block_start != counted_at:
            _count_popular(graph, scratch, block_start)
            counted_at = block_start

        _read_source(graph, scratch, queries, row, tick, own)
        for seed in range(1, min(scratch.slot_at[-1], SEEDS) + 1):
            found.seeds[row, seed - 1] = scratch.notes[seed, LAST_MET]
            _visit_peers(graph, scratch, src, seed, cutoff)
        _follow_peers(graph, scratch, cutoff)
        _add_popular(graph, scratch, cutoff)

        for place in range(_choose_candidates(scratch, src, own, found.nodes.shape[1])):
            slot = scratch.chosen[place]
            found.nodes[row, place] = scratch.notes[slot, NODE]
            for way in range(NOTES - COVISITED_FROM):
                found.led_by[row, place, way] = scratch.notes[slot, COVISITED_FROM + way]
            columns, evidence = found.columns[row, place], found.evidence[row, place]
            _read_candidate(graph, scratch, queries, row, tick, slot, columns, evidence)
        _forget(scratch)


@kernel
def measure_popularity(graph: Graph, nodes: Array, cutoff: Array, order: Array, popularity: Array) -> None:
    """Recent popularity [B, C], from 0 to below 1. A row copies what it shares with the one before it in `order`."""
    previous = -1
    for row in order:
        same_time = previous >= 0 and cutoff[previous] == cutoff[row]
        for column in range(nodes.shape[1]):
            if same_time and nodes[previous, column] == nodes[row, column]:
                popularity[row, column] = popularity[previous, column]
            else:
                history, total = _history(graph, nodes[row, column], cutoff[row]), 0.0
                for number in range(4):
                    total += _pace(graph, history, 1 << 2 * number, cutoff[row])
                popularity[row, column] = total / 4
        previous = row


@kernel
def copy_listed(scratch: Scratch, listed: Array, values: Array, list_of: Array, nodes: Array, out: Array) -> None:
    """Where nodes [B, C] are on their row's list, one of [L, S], overwrite `out` with the list's values."""
    for row in range(len(nodes)):
        number = list_of[row]
        for place in range(listed.shape[1]):
            if listed[number, place]:
                _slot(scratch, listed[number, place])
        for column in range(nodes.shape[1]):
            slot = scratch.slot_at[_place(scratch, nodes[row, column])]
            if slot:
                out[row, column] = values[number, slot - 1]
        _forget(scratch)
