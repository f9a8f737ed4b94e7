"""The flags of an import. This file imports no torch, so that --help is quick."""

from dataclasses import dataclass
from typing import Annotated, Literal

from utils.settings import Option


@dataclass(frozen=True)
class Reading:
    """How to read a file. Columns go by name, in any letter case, or by position from 0."""

    input: Annotated[str, Option("CSV, TSV or whitespace text (.gz, .bz2, .xz, .zst, .zip too), or Parquet")] = ""
    source: Annotated[str, Option("the source column, unless its name is obvious")] = ""
    destination: Annotated[str, Option("the destination column")] = ""
    time: Annotated[str, Option("the time column: numbers of any unit, or dates")] = ""
    date_order: Annotated[Literal["auto", "day_first", "month_first"], Option("for dates like 01/02/2024")] = "auto"
    decimal: Annotated[Literal["auto", ".", ","], Option("the decimal mark, for numbers like 1,234")] = "auto"
    encoding: Annotated[str, Option("the text's encoding")] = "utf-8-sig"


@dataclass(frozen=True)
class Importing:
    """What to make of it."""

    dataset_name: Annotated[
        str, Option("the new dataset; without --input, a benchmark, a tgbl-* set or DG_data/NAME")
    ] = ""
    data_dir: Annotated[str, Option("where to write it; unset, $DIFFDYG_DATA or processed_data")] = ""
    raw_dir: Annotated[str, Option("where DyGLib's raw folders and TGB's downloads are")] = "DG_data"
    bipartite: Annotated[bool, Option("sources and destinations are different nodes, even with equal ids")] = False
    label: Annotated[str, Option("a column with a 0 or 1 for each event's source")] = ""
    features: Annotated[
        tuple[str, ...], Option("event feature columns, numeric or categorical; ranges like 4-175")
    ] = ()
    categorical: Annotated[
        tuple[str, ...], Option("feature columns to take as categories though they hold numbers")
    ] = ()
    node_features: Annotated[str, Option("a file with a node's id and its features on each row")] = ""
    node_feat_dim: Annotated[int, Option("width of the all-zero node features, if there are none", minimum=1)] = 1
    val_time: Annotated[str, Option("the last time of training; unset, by --val_ratio")] = ""
    test_time: Annotated[str, Option("the last time of validation")] = ""
    val_ratio: Annotated[float, Option("the validation share that training will use", minimum=0, below=1)] = 0.15
    test_ratio: Annotated[float, Option("the test share that training will use", minimum=0, below=1)] = 0.15
    skip_bad_rows: Annotated[bool, Option("drop bad rows and count them, where they would stop the import")] = False
    overwrite: Annotated[bool, Option("replace a dataset of this name")] = False
