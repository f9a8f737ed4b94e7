"""Opening a predictor from a run or from its own folder, and saving it.

A saved predictor is one file, so replacing it is a single step that a kill cannot cut in two.
"""

import json
import uuid
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import torch
from filelock import FileLock

from models.base import LinkPredictor
from preprocessing.ids import IDS_FILE, NodeIds
from preprocessing.later_rows import NewEvents
from serving.intake import Batches
from serving.live_graph import LiveGraph
from serving.live_model import LiveModel
from serving.live_state import Waypoints
from training.checkpoints import (
    RECORD,
    TENSORS,
    Checkpoint,
    Tensors,
    capture,
    copied,
    prefixed,
    read_notes,
    read_tensors,
    section,
    write_tensors,
)
from training.node_classification import best_classifier, classifier_from
from training.runs import SeedFiles
from training.settings import Folders, Hardware
from training.setup import runtime_for
from training.stored_events import EVENTS_FILE, dataset_of, events_as_tensors, ids_of, stored_events
from utils.data.datasets import Dataset
from utils.data.events import BLOCK
from utils.device.runtime import Runtime
from utils.errors import DiffDyGError
from utils.files import FORMAT_VERSIONS, Damaged, write_json

_LEFT_BY_SYSTEMS = ("Thumbs.db", "desktop.ini")


@dataclass(frozen=True)
class Knowledge:
    """All that a predictor holds. Each change replaces it whole."""

    live: LiveModel
    batches: Batches


def from_model(record: dict[str, Any], model: LinkPredictor, dataset: Dataset, runtime: Runtime) -> Knowledge:
    graph = LiveGraph.of(dataset, ids_of(dataset), runtime.device, record["seed"])
    record = {"origin": dataset.fingerprint} | record
    return Knowledge(LiveModel(record, model.eval(), runtime, graph, Waypoints(record["seed"])), Batches(set()))


def open_checkpoint(
    checkpoint: Checkpoint, folders: Folders, hardware: Hardware, dataset: Dataset | None = None
) -> Knowledge:
    runtime = runtime_for(checkpoint.spec.model_class, hardware, training=False)
    if checkpoint.holds_events:
        return _open_saved(checkpoint, runtime)
    output_dir = checkpoint.folder.resolve().parents[4] if checkpoint.folder.resolve().parents[4:] else folders.output
    result = SeedFiles.of(checkpoint.record, output_dir).result() or {}
    best_epoch = (read_notes(checkpoint.folder / TENSORS) or result).get("best_epoch")
    model, dataset = checkpoint.model(runtime.device), dataset or dataset_of(checkpoint, folders)
    known = from_model(checkpoint.record | {"best_epoch": best_epoch}, model, dataset, runtime)
    if folder := best_classifier(checkpoint, output_dir, {}):
        classifier = classifier_from(read_tensors(folder / TENSORS)[0])
        return replace(known, live=replace(known.live, classifier=classifier))
    return known


def _open_saved(checkpoint: Checkpoint, runtime: Runtime) -> Knowledge:
    # All comes from this one reading, since another process may replace the file at any moment.
    tensors, notes = read_tensors(checkpoint.folder / TENSORS)
    record: dict[str, Any]
    if notes is None:  # format 1 kept the events and ids in files of their own
        ids, batches, snapshots = NodeIds.read(checkpoint.folder), [], {}
        record = checkpoint.record | {"revision": _revision(checkpoint)}
    else:
        text, record = _from_bytes(tensors["text"]), notes["record"]
        ids, batches = NodeIds(text["ids"], text["is_destination"]), text["batches"]
        state = {name: tensor.to(runtime.device) for name, tensor in section("served_state", tensors).items()}
        snapshots = {notes["state_blocks"]: state} if state else {}
    dataset, later, features = stored_events(checkpoint, tensors, notes)
    model = Checkpoint(checkpoint.folder, record).model(runtime.device, tensors)

    own = max(dataset.num_nodes, ids.names.index("") + 2)
    own_ids = NodeIds(ids.names[:own], ids.is_destination and ids.is_destination[:own])
    sources, destinations = ([ids.names[node - 1] for node in end.tolist()] for end in (later.src, later.dst))
    graph = LiveGraph.of(dataset, own_ids, runtime.device, record["seed"])
    graph, _ = graph.with_events(NewEvents(sources, destinations, later.time.numpy(), features.numpy()))
    weights = section("classifier", tensors)
    classifier = classifier_from(weights) if weights else None
    record = {"origin": record["data"]["fingerprint"]} | record
    live = LiveModel(record, model, runtime, graph, Waypoints(record["seed"], snapshots), classifier)
    return Knowledge(live, Batches(set(batches)))


def save(known: Knowledge, folder: Path, seen_revision: str | None, overwrite: bool) -> str:
    """The new revision. `seen_revision` is the one that this predictor last read from the folder or wrote to it."""
    _check_is_ours(folder)
    folder.mkdir(parents=True, exist_ok=True)
    with FileLock(folder / ".lock"):
        if (folder / TENSORS).exists():
            _check_replaceable(known, folder, seen_revision, overwrite)
        for left_by_a_kill in folder.glob(".*.partial"):
            left_by_a_kill.unlink()
        record = known.live.record | {"format_version": FORMAT_VERSIONS["checkpoint"], "revision": uuid.uuid4().hex}
        record["data"] = known.live.record["data"] | {"folder": None}
        tensors, notes = _contents(known)
        write_tensors(folder / TENSORS, tensors, notes | {"record": record})
        write_json(folder / RECORD, record)  # for people to read
        for name in (EVENTS_FILE, IDS_FILE):
            (folder / name).unlink(missing_ok=True)
    return str(record["revision"])


def _contents(known: Knowledge) -> tuple[Tensors, dict[str, Any]]:
    live, graph = known.live, known.live.graph
    events, notes = events_as_tensors(graph.dataset, *graph.events_after(len(graph.dataset.events)))
    live.present()  # so that the state is built once here, and not at every load
    blocks = len(graph.past) // BLOCK
    tensors = capture(live.model) | prefixed("events", events)
    tensors |= prefixed("served_state", live.waypoints.snapshots.get(blocks, {}))
    tensors |= prefixed("classifier", live.classifier.state_dict() if live.classifier else {})
    ids = graph.all_ids()
    tensors["text"] = _as_bytes(
        {"ids": ids.names, "is_destination": ids.is_destination, "batches": known.batches.keys()}
    )
    return copied(tensors), {"events": notes, "state_blocks": blocks}


def _as_bytes(content: Any) -> torch.Tensor:
    """Ids can outgrow what a file's notes may hold."""
    return torch.frombuffer(bytearray(json.dumps(content).encode()), dtype=torch.uint8)


def _from_bytes(tensor: torch.Tensor) -> Any:
    return json.loads(tensor.numpy().tobytes())


def _revision(checkpoint: Checkpoint) -> str:
    return checkpoint.record.get("revision") or str((checkpoint.folder / TENSORS).stat().st_mtime_ns)


def _check_is_ours(folder: Path) -> None:
    held = [path for path in folder.glob("[!.]*") if path.name not in _LEFT_BY_SYSTEMS]
    if folder.is_file() or (held and not (folder / TENSORS).exists()):
        raise DiffDyGError(f"{folder} holds other files than a saved predictor's. Choose a new folder.")


def _check_replaceable(known: Knowledge, folder: Path, seen_revision: str | None, overwrite: bool) -> None:
    try:
        there = Checkpoint.open(folder)
    except Damaged:
        if overwrite or seen_revision:
            return
        raise
    if not there.holds_events:
        raise DiffDyGError(f"{folder} holds a training run, and not a saved predictor. Choose a new folder.")
    if _revision(there) == seen_revision:
        return
    if seen_revision:
        raise DiffDyGError(
            f"{folder} has been saved by another predictor since this one read it, and saving would undo that. Load it "
            "again and observe your events there, or choose a new folder."
        )
    if not overwrite:
        raise DiffDyGError(f"{folder} holds another saved model. Choose a new folder, or ask to overwrite it.")
    if there.record.get("origin") == known.live.record["origin"]:
        theirs = _from_bytes(read_tensors(folder / TENSORS)[0]["text"])["batches"]
        if lost := sum(key not in known.batches for key in theirs):
            raise DiffDyGError(
                f"{folder} has observed {lost:,} batches of events that this predictor lacks, and saving would drop "
                "them. Observe them first, choose a new folder, or delete that one."
            )
