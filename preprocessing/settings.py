"""The flags of an import. This file imports no torch, so that --help is quick."""

from dataclasses import dataclass
from typing import Annotated, Literal

from utils.settings import Option

DateOrder = Literal["auto", "day_first", "month_first", "year_first"]
TimeUnit = Literal["auto", "ns", "us", "ms", "s", "min", "h", "d", "w", "none"]
STORED_FLAGS = ("comment", "escape", "null_ids")  # later files are read with them as they were typed


@dataclass(frozen=True)
class Reading:
    """How to read a file. Columns go by name, in any letter case, or by position from 0."""

    input: Annotated[tuple[str, ...], Option("files, folders or globs: text, JSON Lines, Parquet, Feather, .xlsx")] = ()
    source: Annotated[str, Option("the source column, unless its name is obvious")] = ""
    destination: Annotated[str, Option("the destination column")] = ""
    time: Annotated[tuple[str, ...], Option("the time column, or a date column and a clock column")] = ()
    time_format: Annotated[str, Option("how dates are spelled, such as '%d.%m.%Y %H:%M'")] = ""
    date_order: Annotated[DateOrder, Option("for dates like 01/02/24")] = "auto"
    decimal: Annotated[Literal["auto", ".", ","], Option("the decimal mark, for numbers like 1,234")] = "auto"
    separator: Annotated[str, Option("what stands between fields: tab, space, or characters such as ; or ::")] = ""
    header: Annotated[bool | None, Option("whether the first row names the columns")] = None
    quotes: Annotated[bool | None, Option('whether " encloses a field; if false, it is plain text')] = None
    escape: Annotated[Literal["", '"', "\\"], Option('what precedes a quote inside quotes; unset, another "')] = ""
    comment: Annotated[str, Option("pass over every line that starts with this, or none")] = ""
    null_ids: Annotated[bool | None, Option("whether ids such as NA and NULL mean that there is no id")] = None
    sheet: Annotated[str, Option("the sheet of a workbook that has several")] = ""
    encoding: Annotated[str, Option("the text's encoding")] = "utf-8-sig"


@dataclass(frozen=True)
class Importing:
    """What to make of it."""

    dataset_name: Annotated[str, Option("the new dataset; without --input, a benchmark, tgbl-* or DG_data/NAME")] = ""
    data_dir: Annotated[str, Option("where to write it; unset, $DIFFDYG_DATA or processed_data")] = ""
    raw_dir: Annotated[str, Option("where DyGLib's raw folders and TGB's downloads are")] = "DG_data"
    bipartite: Annotated[bool | None, Option("sources and destinations are different nodes, even with equal ids")] = (
        None
    )
    undirected: Annotated[bool | None, Option("an event's two ends have no order, as in a contact")] = None
    time_unit: Annotated[TimeUnit, Option("the unit of times that are numbers")] = "auto"
    label: Annotated[str, Option("a column with a 0 or 1, or a -1 or 1, for each event's source")] = ""
    features: Annotated[tuple[str, ...], Option("columns of numbers, vectors or categories; ranges like 4-175")] = ()
    categorical: Annotated[tuple[str, ...], Option("feature columns to take as categories, whatever they hold")] = ()
    node_features: Annotated[str, Option("a file with a node's id and its features on each row")] = ""
    node_feat_dim: Annotated[int, Option("width of the all-zero node features, if there are none", minimum=1)] = 1
    split: Annotated[str, Option("a column that says train, valid or test, or 0, 1 or 2")] = ""
    val_time: Annotated[str, Option("the last time of training; unset, by --val_ratio")] = ""
    test_time: Annotated[str, Option("the last time of validation")] = ""
    val_ratio: Annotated[float, Option("the validation share that training will use", minimum=0, below=1)] = 0.15
    test_ratio: Annotated[float, Option("the test share that training will use", minimum=0, below=1)] = 0.15
    skip_bad_rows: Annotated[bool, Option("drop bad rows and count them, where they would stop the import")] = False
    overwrite: Annotated[bool, Option("replace a dataset of this name")] = False
