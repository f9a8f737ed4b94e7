"""The compiled walk from a source outwards, which finds its likely destinations and counts the evidence for each.

    source ── partner ── peer ── the peer's other partners

The source's latest partners are the *seeds*. A *peer* is another node that met a seed. A *co-visit* is a peer's event
just before or after the one with the seed. A *moment* is a distinct time among the source's events, such as a basket.
Every step has a fixed budget, so a walk costs about the same in any graph.
"""

from typing import NamedTuple

import numpy as np

from models.layers.shortlist_compiler import kernel, step

Array = np.ndarray
# A node's entries below a cutoff: their start and count in the index's first run, their start in its second, and
# their count in both.
History = tuple[int, int, int, int]

OWN_ENTRIES = 2048  # of the source's, the latest
SEEDS, FIRST_SEED_ENTRIES, LAST_SEED_ENTRIES = 24, 96, 10  # the entries are searched for peers
COVISITS_EACH_WAY = 4
CLOSEST_PEERS, PEER_ENTRIES = 40, 32
CANDIDATE_ENTRIES, RETURNING_ENTRIES = 12, 160
LATEST_EVENTS = 64  # of the whole graph; popularity is counted anew after each such block
POPULAR_EVENTS, POPULAR_IN_FULL = 2**15, 1024  # how far back popularity looks, and how far without skipping events
LONGEST = 2048  # of lists
MOST_NODES = 2**14  # more than these budgets can reach
HASH_BITS, GRADES = 15, 2**11
LONG_AGO = 2.0**22  # in events or ticks. Freshness is this over an age, so that 0 can stand for "never".

# fmt: off
# A candidate's columns, each scaled so that log(1 + x) spreads it well. First, what the walk adds up.
(
    COVISITS, COVISIT_WEIGHT, COVISITS_AFTER, COVISITS_OF_LATEST, FRESH_COVISITS, CLOSE_COVISITS, FAMILIAR_COVISITS,
    SHARED_SEEDS, SIMILARITY, FRESH_SIMILARITY, PEERS_CHOICE, FRESH_PEERS_CHOICE, ALIKE_CHOICE, FRESH_ALIKE_CHOICE,
    POPULAR, WALK_END,
) = range(16)
# Then what the source's own events say of it.
(
    SENT, SENT_MOMENTS, SENT_SHARE, SENT_RUNS, SENT_RANK, SENT_FRESHNESS, SECOND_FRESHNESS, SENT_SHORT, SENT_LONG,
    SENT_LATELY, ACTIVATION, FOLLOWED_LATEST, RECEIVED, RECEIVED_RANK, RECEIVED_FRESHNESS, AWAITS_ANSWER,
    FIRST_FRESHNESS, MET_IN_EVENTS, MET_IN_MOMENTS, MET_IN_PARTNERS, IS_SOURCE, PAIR_END,
) = range(WALK_END, WALK_END + 22)
# Then what its own events say.
(
    BUSY_SINCE, RETURNING, PEERS_AMONG_LATEST, EVENTS, LAST_FRESHNESS, LAST_SENT_FRESHNESS, OLDEST_FRESHNESS,
    LAST_IN_EVENTS, PACE_4, PACE_16, PACE_64, PACE_256, SENT_AMONG_LATEST, CHANGES_AMONG_LATEST, COLUMNS,
) = range(PAIR_END, PAIR_END + 15)
# The source's columns.
(
    OWN_EVENTS, OWN_SENT, OWN_MOMENTS, OWN_PARTNERS, OWN_REPEATS, OWN_LATEST_REPEATS, OWN_STAYS, OWN_ANSWERS,
    OWN_FRESHNESS, OWN_SECOND_FRESHNESS, OWN_OLDEST_FRESHNESS, OWN_LAST_WAS_SENT, SEEDS_EVENTS, SEEDS_FRESHNESS,
    SOURCE_COLUMNS,
) = range(15)
# fmt: on
GROUPS = {
    "pair": [*range(WALK_END, PEERS_AMONG_LATEST)],
    "covisits": [*range(SHARED_SEEDS)],
    "neighbors": [*range(SHARED_SEEDS, PEERS_CHOICE)],
    "peers": [*range(PEERS_CHOICE, POPULAR), PEERS_AMONG_LATEST],
    "popularity": [POPULAR, *range(EVENTS, COLUMNS)],
}
# What is noted of each node that a walk reaches. The last three have a bit for each seed that leads to it.
NODE, CELL, IS_DESTINATION, LAST_MET, LAST_MOMENT, BY_COVISIT, AS_PEER, BY_PEER, NOTES = range(9)
# The entries that a candidate's event features are read from.
WITH_SOURCE, WITH_SEED, OWN_LATEST, EVIDENCE = 0, 1, 2, 6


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


class Query(NamedTuple):
    src: int
    time: float
    cutoff: int
    tick: float


class Scratch(NamedTuple):
    """Each node that a walk reaches gets the next slot, from 1. So partners come first, the latest in slot 1."""

    slot_at: Array  # a hash table of slots; its last cell counts them
    seen: Array  # a hash table of marks; its last cell is the mark in use
    notes: Array  # [slots, NOTES]
    sums: Array  # [slots, WALK_END]
    pair: Array  # [partners, PAIR_END]
    worth: Array  # [slots], what `_choose` chooses by
    worth_bits: Array  # the same memory as whole numbers
    grades: Array
    chosen: Array
    entries: Array  # what `_fetch` read
    others: Array
    bridges: Array  # [peers of a seed, 4]: the entry, then the first, the middle and the end of its co-visits
    popular: Array  # [S]
    popularity: Array


class Found(NamedTuple):
    """The results, which start as zeros."""

    nodes: Array  # [B, S], the most promising first
    columns: Array  # [B, S, COLUMNS]
    evidence: Array  # [B, S, EVIDENCE]
    led_by: Array  # [B, S, 3], the notes from BY_COVISIT on
    source_columns: Array  # [B, SOURCE_COLUMNS]
    seeds: Array  # [B, SEEDS], the source's last entry with each


# Reading the index


@step
def _count_below(keys: Array, start: int, count: int, cutoff: int) -> int:
    """Of one group's entries. Searched from the latest backwards, since most cutoffs are recent."""
    high, stride = start + count, 1
    while high - stride >= start and keys[high - stride] & 0xFFFFFFFF >= cutoff:
        high -= stride
        stride *= 4
    low = max(start, high - stride + 1)
    while low < high:
        middle = (low + high) >> 1
        low, high = (middle + 1, high) if keys[middle] & 0xFFFFFFFF < cutoff else (low, middle)
    return low - start


@step
def _find(run: Run, node: int, cutoff: int) -> tuple[int, int]:
    size = len(run.groups) - 1
    if size == 0 or node < 1:
        return 0, 0
    # Ids count from 1, so only the ids without events leave a node's rank in doubt.
    missing, high = run.groups[size - 1] - size, min(node - 1, size)
    low = min(high, max(0, node - 1 - missing))
    while low < high:
        middle = (low + high) >> 1
        low, high = (middle + 1, high) if run.groups[middle] < node else (low, middle)
    if run.groups[low] != node:
        return 0, 0
    start = run.starts[low]
    return start, _count_below(run.keys, start, run.starts[low + 1] - start, cutoff)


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
def _fetch_others(graph: Graph, scratch: Scratch, count: int) -> None:
    """In a loop of its own, without branches, the processor waits for many of these far-flung reads at once."""
    for place in range(count):
        scratch.others[place] = graph.ends[scratch.entries[place] ^ 1]


@step
def _fetch(graph: Graph, scratch: Scratch, history: History, most: int) -> int:
    """Put the latest entries in `entries`, the latest first, and their other ends in `others`. Return how many."""
    count = min(most, history[3])
    for back in range(count):
        scratch.entries[back] = _entry(graph, history, history[3] - 1 - back)
    _fetch_others(graph, scratch, count)
    return count


# The nodes that a walk has reached


@step
def _hash(node: int) -> int:
    return (node * 0x9E3779B1 & 0xFFFFFFFF) >> (32 - HASH_BITS)


@step
def _cell(scratch: Scratch, node: int) -> int:
    """The hash table's cell that holds the node's slot, or else the empty one that would."""
    cell = _hash(node)
    while scratch.slot_at[cell] and scratch.notes[scratch.slot_at[cell], NODE] != node:
        cell = (cell + 1) & (2**HASH_BITS - 1)
    return cell


@step
def _slot(scratch: Scratch, node: int) -> int:
    cell = _cell(scratch, node)
    if not scratch.slot_at[cell]:
        slot = scratch.slot_at[-1] + 1
        scratch.slot_at[cell] = scratch.slot_at[-1] = slot
        for note in range(NOTES):
            scratch.notes[slot, note] = 0
        for column in range(WALK_END):
            scratch.sums[slot, column] = 0
        scratch.notes[slot, NODE], scratch.notes[slot, CELL] = node, cell
    return scratch.slot_at[cell]


@step
def _reach(scratch: Scratch, first: int, end: int) -> int:
    """Replace some fetched `others` by their slots, and return how many of them are partners of the source."""
    partners = 0
    for place in range(first, end):
        slot = scratch.others[place] = _slot(scratch, scratch.others[place])
        scratch.notes[slot, IS_DESTINATION] |= ~scratch.entries[place] & 1
        partners += scratch.notes[slot, LAST_MET] > 0
    return partners


@step
def _forget(scratch: Scratch) -> None:
    for slot in range(1, scratch.slot_at[-1] + 1):
        scratch.slot_at[scratch.notes[slot, CELL]] = 0
    scratch.slot_at[-1] = 0


@step
def _choose(scratch: Scratch, slots: int, most: int) -> int:
    """Put the slots of the highest worth above 0 in `chosen`, the best and then the first, and return how many."""
    worth, grades, chosen = scratch.worth, scratch.grades, scratch.chosen
    # A counting sort by the float's leading bits leaves an insertion sort little to do.
    for grade in range(GRADES):
        grades[grade] = 0
    for slot in range(1, slots + 1):
        grades[scratch.worth_bits[slot] >> 20] += 1
    lowest, count = GRADES, 0
    while lowest > 1 and count < most:
        lowest -= 1
        grades[lowest], count = count, count + grades[lowest]
    for slot in range(1, slots + 1):
        grade = scratch.worth_bits[slot] >> 20
        if grade >= lowest:
            chosen[grades[grade]] = slot
            grades[grade] += 1
    for end in range(1, count):
        slot, place = chosen[end], end
        while place and worth[chosen[place - 1]] < worth[slot]:
            chosen[place] = chosen[place - 1]
            place -= 1
        chosen[place] = slot
    return min(count, most)


@step
def _choose_by(scratch: Scratch, column: int, most: int) -> int:
    for slot in range(1, scratch.slot_at[-1] + 1):
        scratch.worth[slot] = scratch.sums[slot, column]
    return _choose(scratch, scratch.slot_at[-1], most)


# Measures of time


@step
def _freshness(age: float) -> float:
    return LONG_AGO / (1 + age)


@step
def _fresh_in_ticks(graph: Graph, query: Query, entry: int) -> float:
    return _freshness((query.time - graph.times[entry >> 1]) / query.tick)


@step
def _nearness(entry: int, other: int, cutoff: int) -> float:
    """From 1 down to 0 as two entries lie further apart, by the share of all past events that is between them."""
    scale = 8 + cutoff / 200
    return scale / (scale + abs(entry - other))


@step
def _pace(graph: Graph, history: History, count: int, cutoff: int) -> float:
    """A node's share of the graph's entries since its `count`th latest, or since its first. It is below 1."""
    count = min(count, history[3])
    return count / (cutoff - _entry(graph, history, history[3] - count) + 2 * LATEST_EVENTS) if count else 0.0


# The walk


@step
def _count_popular(graph: Graph, scratch: Scratch, cutoff: int) -> None:
    """Count destinations in a sample of events that thins out with age, so that every time scale has the same say."""
    age = 1
    while age < min(POPULAR_EVENTS, cutoff // 2):
        scratch.sums[_slot(scratch, graph.ends[cutoff - 2 * age + 1]), POPULAR] += 1
        age += 1 + age // POPULAR_IN_FULL
    count = _choose_by(scratch, POPULAR, len(scratch.popular))
    for place in range(len(scratch.popular)):
        slot = scratch.chosen[place] if place < count else 0
        scratch.popular[place], scratch.popularity[place] = scratch.notes[slot, NODE], scratch.sums[slot, POPULAR]
    _forget(scratch)


@step
def _read_source(graph: Graph, scratch: Scratch, query: Query, own: Array) -> None:
    """Give each partner a slot and its pair columns, and fill in the source's `own` columns."""
    history, notes = _history(graph, query.src, query.cutoff), scratch.notes
    moment, moment_time, next_sent_to, destinations, senders = 0, query.time, 0, 0, 0
    for back in range(_fetch(graph, scratch, history, OWN_ENTRIES)):
        entry, slot = scratch.entries[back], _slot(scratch, scratch.others[back])
        pair, fresh = scratch.pair[slot], _fresh_in_ticks(graph, query, entry)
        moment += graph.times[entry >> 1] != moment_time
        moment_time = graph.times[entry >> 1]
        if not notes[slot, LAST_MET]:
            notes[slot, LAST_MET], notes[slot, IS_DESTINATION] = entry, 1
            for column in range(WALK_END, PAIR_END):
                pair[column] = 0
            pair[MET_IN_EVENTS] = _freshness((query.cutoff - entry) / 2)
            pair[MET_IN_MOMENTS], pair[MET_IN_PARTNERS] = OWN_ENTRIES / moment, OWN_ENTRIES / slot
            pair[AWAITS_ANSWER], pair[IS_SOURCE] = 8 * (entry & 1), notes[slot, NODE] == query.src
        pair[FIRST_FRESHNESS] = own[OWN_OLDEST_FRESHNESS] = fresh
        if back == 0:
            own[OWN_FRESHNESS], own[OWN_LAST_WAS_SENT] = fresh, ~entry & 1
        if moment == 2:
            own[OWN_SECOND_FRESHNESS] = fresh
        if slot == 1 and next_sent_to:
            scratch.pair[next_sent_to, FOLLOWED_LATEST] += 1

        if entry & 1:
            if not pair[RECEIVED]:
                senders += 1
                pair[RECEIVED_RANK], pair[RECEIVED_FRESHNESS] = 64 / senders, fresh
            pair[RECEIVED] += 1
            own[OWN_ANSWERS] += next_sent_to == slot
            continue
        if not pair[SENT]:
            destinations += 1
            pair[SENT_RANK], pair[SENT_FRESHNESS] = 64 / destinations, fresh
        pair[SENT] += 1
        pair[SENT_RUNS] += next_sent_to != slot
        own[OWN_SENT] += 1
        own[OWN_STAYS] += (next_sent_to == slot) * 100 / (10 + moment)
        next_sent_to = slot
        if notes[slot, LAST_MOMENT] != moment:
            notes[slot, LAST_MOMENT] = moment
            if pair[SENT_MOMENTS]:
                own[OWN_REPEATS] += 1
                own[OWN_LATEST_REPEATS] += slot <= 4
                pair[SECOND_FRESHNESS] = max(pair[SECOND_FRESHNESS], fresh)
            pair[SENT_MOMENTS] += 1
            pair[SENT_SHORT] += 100 / (2 + moment) ** 2
            pair[SENT_LONG] += 100 / (10 + moment)
            pair[SENT_LATELY] += 100 / (1 + (query.cutoff - entry) / (8 + query.cutoff / 10)) ** 2
            pair[ACTIVATION] += np.sqrt(fresh)
    own[OWN_EVENTS], own[OWN_MOMENTS], own[OWN_PARTNERS] = history[3], moment, scratch.slot_at[-1]
    for slot in range(1, scratch.slot_at[-1] + 1):
        scratch.pair[slot, SENT_SHARE] = 100 * scratch.pair[slot, SENT_MOMENTS] / moment


@step
def _describe_seed(graph: Graph, history: History, met: int, own: Array) -> None:
    """Whether the source goes for the well known and the just active, by the seed's state when they last met."""
    earlier, share = _rank(graph, history, met & ~1), 1 / min(own[OWN_PARTNERS], SEEDS)
    if earlier:
        own[SEEDS_EVENTS] += share * np.log1p(earlier) ** 2
        own[SEEDS_FRESHNESS] += share * np.sqrt(_freshness(met - _entry(graph, history, earlier - 1)))


@step
def _meet_peers(scratch: Scratch, query: Query, seed: int, fetched: int, weight: float) -> int:
    """Note a bridge to each distinct peer among a seed's fetched entries, and return how many."""
    notes, sums, bit, peers = scratch.notes, scratch.sums, 1 << (seed - 1), 0
    _reach(scratch, 0, fetched)
    for back in range(fetched):
        bridge, peer = scratch.entries[back], scratch.others[back]
        if notes[peer, NODE] != query.src and not notes[peer, AS_PEER] & bit:
            notes[peer, AS_PEER] |= bit
            sums[peer, SHARED_SEEDS] += 1
            sums[peer, SIMILARITY] += weight * (1 + _nearness(bridge, notes[seed, LAST_MET], query.cutoff))
            sums[peer, FRESH_SIMILARITY] += 10 * weight * _nearness(bridge, query.cutoff, query.cutoff)
            scratch.bridges[peers, 0] = bridge
            peers += 1
    return peers


@step
def _fetch_covisits(graph: Graph, scratch: Scratch, cutoff: int, peers: int) -> None:
    end = 0
    for number in range(peers):
        entry = scratch.bridges[number, 0] ^ 1
        history = _history(graph, graph.ends[entry], cutoff)
        middle = _rank(graph, history, entry)
        first = max(0, middle - COVISITS_EACH_WAY)
        scratch.bridges[number, 1], scratch.bridges[number, 2] = end, end + middle - first
        for rank in range(first, min(history[3], middle + COVISITS_EACH_WAY + 1)):
            scratch.entries[end] = _entry(graph, history, rank)
            end += 1
        scratch.bridges[number, 3] = end
    _fetch_others(graph, scratch, end)


@step
def _count_covisits(scratch: Scratch, cutoff: int, seed: int, peers: int, seed_weight: float) -> None:
    is_latest = scratch.pair[seed, MET_IN_MOMENTS] == OWN_ENTRIES
    for number in range(peers):
        bridge, middle = scratch.bridges[number, 0], scratch.bridges[number, 2]
        first, end = scratch.bridges[number, 1], scratch.bridges[number, 3]
        familiar = _reach(scratch, first, end)
        for place in range(first, end):
            familiar -= scratch.others[place] == seed
        for place in range(first, end):
            entry, slot = scratch.entries[place], scratch.others[place]
            if slot != seed:
                sums, weight = scratch.sums[slot], 10 * seed_weight / (1 + abs(place - middle))
                scratch.notes[slot, BY_COVISIT] |= 1 << (seed - 1)
                sums[COVISITS] += 1
                sums[COVISIT_WEIGHT] += weight
                sums[COVISITS_AFTER] += weight * (place > middle)
                sums[COVISITS_OF_LATEST] += weight * is_latest
                sums[FRESH_COVISITS] += 10 * weight * _nearness(entry, cutoff, cutoff)
                sums[CLOSE_COVISITS] += weight * _nearness(entry, bridge, cutoff)
                sums[FAMILIAR_COVISITS] += seed_weight * (familiar - (scratch.notes[slot, LAST_MET] > 0)) ** 2


@step
def _follow_peers(graph: Graph, scratch: Scratch, cutoff: int) -> None:
    """Add up what the closest peers did last, by their similarity and by how alike those events are to the source's."""
    notes = scratch.notes
    for number in range(_choose_by(scratch, SIMILARITY, CLOSEST_PEERS)):
        peer = scratch.chosen[number]
        fetched = _fetch(graph, scratch, _history(graph, notes[peer, NODE], cutoff), PEER_ENTRIES)
        familiar = _reach(scratch, 0, fetched)
        for back in range(fetched):
            slot, fresh = scratch.others[back], 10 * _nearness(scratch.entries[back], cutoff, cutoff)
            sums, alike = scratch.sums[slot], 10 * (familiar - (notes[slot, LAST_MET] > 0)) ** 2 / (4 + fetched)
            notes[slot, BY_PEER] |= notes[peer, AS_PEER]
            sums[PEERS_CHOICE] += scratch.worth[peer]
            sums[FRESH_PEERS_CHOICE] += scratch.worth[peer] * fresh
            sums[ALIKE_CHOICE] += alike
            sums[FRESH_ALIKE_CHOICE] += alike * fresh


@step
def _add_popular(graph: Graph, scratch: Scratch, cutoff: int) -> None:
    latest = min(LATEST_EVENTS, cutoff // 2 - 1)
    for place in range(-latest, len(scratch.popular)):
        node = graph.ends[cutoff - 1 - 2 * (latest + place)] if place < 0 else scratch.popular[place]
        if node:
            slot = _slot(scratch, node)
            scratch.notes[slot, IS_DESTINATION] = 1
            scratch.sums[slot, POPULAR] += 4 if place < 0 else scratch.popularity[place]


@step
def _choose_candidates(scratch: Scratch, src: int, own: Array, length: int) -> int:
    """Each kind of evidence shares out a vote among the nodes, and habit a few. Those with the most are listed."""
    sums, worth = scratch.sums, scratch.worth
    slots, partners = scratch.slot_at[-1], int(own[OWN_PARTNERS])
    for slot in range(1, slots + 1):
        worth[slot] = 0
    for column in (COVISIT_WEIGHT, FRESH_COVISITS, FRESH_PEERS_CHOICE, FRESH_SIMILARITY, POPULAR):
        total = 1e-9
        for slot in range(1, slots + 1):
            total += sums[slot, column]
        share = 1 / total
        for slot in range(1, slots + 1):
            worth[slot] += share * sums[slot, column]
    for slot in range(partners + 1, slots + 1):
        worth[slot] *= scratch.notes[slot, IS_DESTINATION] & (scratch.notes[slot, NODE] != src)

    habit, repeats = 1.0, np.sqrt((own[OWN_REPEATS] + 0.5) / (own[OWN_SENT] + 1))
    for slot in range(1, partners + 1):
        habit += scratch.pair[slot, SENT_LONG]
    for slot in range(1, partners + 1):
        votes = 4 * (repeats if scratch.pair[slot, SENT] else 1.0)
        worth[slot] += votes * (scratch.pair[slot, SENT_LONG] / habit + 1 / (slot + 3))

    most_partners = length - length // 4  # the rest is kept for destinations that are new to the source
    if partners > most_partners:
        last = scratch.chosen[_choose(scratch, partners, most_partners) - 1]
        for slot in range(1, partners + 1):
            worth[slot] *= worth[slot] > worth[last] or (worth[slot] == worth[last] and slot <= last)
    return _choose(scratch, slots, length)


@step
def _returning_share(scratch: Scratch, fetched: int) -> float:
    """The share of fetched events that bring back a partner after another one. Equal hashes count as one partner."""
    scratch.seen[-1] += 1  # a new mark saves clearing the old ones
    mark, returns, previous = scratch.seen[-1], 0, 0
    for back in range(fetched):
        node = scratch.others[back]
        returns += (scratch.seen[_hash(node)] == mark) & (node != previous)
        scratch.seen[_hash(node)], previous = mark, node
    return returns / (fetched + 4)


@step
def _read_candidate(graph: Graph, scratch: Scratch, query: Query, slot: int, columns: Array, evidence: Array) -> None:
    notes, met = scratch.notes, scratch.notes[slot, LAST_MET]
    history = _history(graph, notes[slot, NODE], query.cutoff)
    fetched = _fetch(graph, scratch, history, RETURNING_ENTRIES if met else CANDIDATE_ENTRIES)
    columns[EVENTS], columns[LAST_IN_EVENTS] = history[3], _freshness((query.cutoff - scratch.entries[0]) / 2)
    columns[LAST_FRESHNESS] = _fresh_in_ticks(graph, query, scratch.entries[0])
    columns[OLDEST_FRESHNESS] = _fresh_in_ticks(graph, query, _entry(graph, history, 0))
    for number in range(4):
        columns[PACE_4 + number] = LONG_AGO * _pace(graph, history, 4 << 2 * number, query.cutoff)
    for column in range(WALK_END):
        columns[column] = scratch.sums[slot, column]
    if met:
        for column in range(WALK_END, PAIR_END):
            columns[column] = scratch.pair[slot, column]
        columns[BUSY_SINCE] = history[3] - _rank(graph, history, (met | 1) + 1)
        columns[RETURNING] = 30 * _returning_share(scratch, fetched)

    for back in range(min(fetched, CANDIDATE_ENTRIES)):
        entry, node = scratch.entries[back], scratch.others[back]
        if not entry & 1:
            if not columns[SENT_AMONG_LATEST]:
                columns[LAST_SENT_FRESHNESS] = _fresh_in_ticks(graph, query, entry)
            columns[SENT_AMONG_LATEST] += 1
        if back == 0 or node != scratch.others[back - 1]:
            columns[CHANGES_AMONG_LATEST] += 1
            columns[PEERS_AMONG_LATEST] += scratch.sums[scratch.slot_at[_cell(scratch, node)], SIMILARITY]

    evidence[WITH_SOURCE] = met
    for seed in range(1, SEEDS + 1):
        if notes[slot, BY_COVISIT] >> (seed - 1) & 1:
            evidence[WITH_SEED] = notes[seed, LAST_MET]
            break
    for back in range(min(fetched, EVIDENCE - OWN_LATEST)):
        evidence[OWN_LATEST + back] = scratch.entries[back]


@kernel
def walk(graph: Graph, scratch: Scratch, src: Array, time: Array, cutoffs: Array, tick: float, found: Found) -> None:
    """Fill in `found`. Queries in time order share the counting of popularity."""
    counted_at = -1
    for row in range(len(src)):
        cutoff, own = cutoffs[row], found.source_columns[row]
        query, block_start = Query(src[row], time[row], cutoff, tick), cutoff - (cutoff - 2) % (2 * LATEST_EVENTS)
        if block_start != counted_at:
            _count_popular(graph, scratch, block_start)
            counted_at = block_start

        _read_source(graph, scratch, query, own)
        for seed in range(1, min(scratch.slot_at[-1], SEEDS) + 1):
            met = found.seeds[row, seed - 1] = scratch.notes[seed, LAST_MET]
            history = _history(graph, scratch.notes[seed, NODE], cutoff)
            _describe_seed(graph, history, met, own)
            fetched = _fetch(graph, scratch, history, max(LAST_SEED_ENTRIES, 2 * FIRST_SEED_ENTRIES // (1 + seed)))
            weight = 100 / (2 + seed) / np.sqrt(fetched)
            peers = _meet_peers(scratch, query, seed, fetched, weight)
            _fetch_covisits(graph, scratch, cutoff, peers)
            _count_covisits(scratch, cutoff, seed, peers, weight)
        _follow_peers(graph, scratch, cutoff)
        _add_popular(graph, scratch, cutoff)

        for place in range(_choose_candidates(scratch, query.src, own, found.nodes.shape[1])):
            slot = scratch.chosen[place]
            found.nodes[row, place] = scratch.notes[slot, NODE]
            for way in range(NOTES - BY_COVISIT):
                found.led_by[row, place, way] = scratch.notes[slot, BY_COVISIT + way]
            _read_candidate(graph, scratch, query, slot, found.columns[row, place], found.evidence[row, place])
        _forget(scratch)


# Scores for any destination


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
            slot = scratch.slot_at[_cell(scratch, nodes[row, column])]
            if slot:
                out[row, column] = values[number, slot - 1]
        _forget(scratch)
