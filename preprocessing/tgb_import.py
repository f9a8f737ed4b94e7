"""TGB's tgbl-* sets, with their own splits and negatives, through the optional py-tgb."""

import os
import pickle
import zipfile
from pathlib import Path
from typing import Any

import numpy as np
import torch

from preprocessing.event_import import Imported
from preprocessing.ids import NodeIds
from utils.data.events import Events
from utils.errors import DiffDyGError, unknown_name


class _ArraysOnly(pickle.Unpickler):
    """TGB ships its negatives as pickles. This reads their arrays and refuses anything that could run."""

    def find_class(self, module: str, name: str) -> Any:
        if module.split(".")[0] == "numpy" and name in ("ndarray", "dtype", "scalar", "_reconstruct", "_frombuffer"):
            return super().find_class(module.replace("numpy.core", "numpy._core"), name)
        raise DiffDyGError(
            f"TGB's negatives file asks for {module}.{name}, which is not plain data. It was not loaded."
        )


def import_tgb(name: str, raw_dir: Path, folder: Path) -> Imported:
    """The dataset. Its negatives are written into the folder as plain arrays."""
    try:
        from tgb.linkproppred.dataset import LinkPropPredDataset
        from tgb.utils.info import DATA_URL_DICT, PROJ_DIR
    except ImportError as error:
        raise DiffDyGError(f"{name} needs TGB's package: pip install py-tgb") from error
    if name not in DATA_URL_DICT:
        raise unknown_name("TGB dataset", name, [known for known in DATA_URL_DICT if known.startswith("tgbl-")])
    try:
        # TGB appends its root to its own directory.
        tgb = LinkPropPredDataset(name, root=os.path.relpath(raw_dir.resolve(), Path(PROJ_DIR).resolve()))
    except (OSError, zipfile.BadZipFile) as error:
        raise DiffDyGError(
            f"Could not get {name} ({type(error).__name__}). Try again, or unpack {DATA_URL_DICT[name]} into "
            f"{raw_dir / name.replace('-', '_')}."
        ) from error

    data = tgb.full_data
    # The largest sets come sorted, and are then not copied.
    order = slice(None) if (np.diff(data["timestamps"]) >= 0).all() else np.argsort(data["timestamps"], kind="stable")
    src, dst, time = (data[column][order].astype(np.int64) for column in ("sources", "destinations", "timestamps"))
    for part, mode, mask in (("validation", "val", tgb.val_mask[order]), ("test", "test", tgb.test_mask[order])):
        with open(tgb.meta_dict[f"{mode}_ns"], "rb") as file:
            stored = _ArraysOnly(file).load()
        keys = zip(src[mask].tolist(), dst[mask].tolist(), time[mask].tolist(), strict=True)
        try:
            rows = [np.asarray(stored[key], dtype=np.int32) + 1 for key in keys]
        except KeyError as error:
            raise DiffDyGError(
                f"TGB's {part} negatives for {name} lack the event {error}. Get the set again."
            ) from error
        np.save(folder / f"negatives_{part}.npy", np.concatenate(rows))
        np.save(folder / f"negatives_{part}_offsets.npy", np.cumsum([0, *map(len, rows)]))

    nodes, origin = int(max(src.max(), dst.max())) + 1, int(time[0])
    elapsed = torch.from_numpy(time - origin).double()
    events = Events(torch.from_numpy(src + 1), torch.from_numpy(dst + 1), elapsed, torch.arange(1, len(src) + 1))
    node_features = np.zeros((nodes, 1)) if tgb.node_feat is None else np.asarray(tgb.node_feat)
    description = {
        "clock": {"origin": origin, "unit": "s", "unix": origin > 3e8},
        "split_times": [float(time[mask[order]].max() - origin) for mask in (tgb.train_mask, tgb.val_mask)],
        "hold_out_nodes": False,
    }
    features = np.asarray(data["edge_feat"], dtype=np.float32).reshape(len(src), -1)[order]
    return Imported(
        events, np.zeros(len(src)), features, node_features, NodeIds(list(map(str, range(nodes)))), description
    )
