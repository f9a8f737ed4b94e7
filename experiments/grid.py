"""What a table is made of: rows of models with their settings, datasets, and what is measured."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field

from evaluate_models_utils.settings import Ranking
from models.registry import ModelSpec, find_model
from training.recipe import Recipe, SettingValues

# The first four are also the `task` of a result file.
LINK, RANKING, NODE, DIAGNOSIS = "link_prediction", "ranking", "node_classification", "diagnosis"
DATASET_SIZES, SETTINGS = "dataset_sizes", "settings"


@dataclass(frozen=True)
class Row:
    """A model at its tuned settings, but for what is changed here."""

    label: str
    model: str
    variant: SettingValues = field(default_factory=dict)  # what the label stands for, such as an ablation
    changes: SettingValues = field(default_factory=dict)  # what the user asks for besides
    changes_on: Mapping[str, SettingValues] = field(default_factory=dict)  # the same, by dataset
    model_file: str = ""
    published_as: tuple[str, str] | None = None  # model and variant in the published table, if not the model's name
    ranked: bool = True  # if not, it is shown only beside the published figures
    note: str = ""

    @property
    def spec(self) -> ModelSpec:
        return find_model(self.model)

    def recipe(self, dataset: str) -> Recipe:
        changes = {**self.changes, **self.changes_on.get(dataset, {}), **self.variant}
        return Recipe.resolve(self.spec, dataset, True, changes)

    def default_recipe(self, dataset: str) -> Recipe:
        """What a reader of the label would take it to be."""
        return Recipe.resolve(self.spec, dataset, True, self.variant)


@dataclass(frozen=True)
class Measure:
    """One block of a table."""

    metric: str
    setting: str = "transductive"
    negatives: str = "random"


@dataclass(frozen=True)
class Exhibit:
    """A table, or the results behind a figure."""

    name: str
    title: str
    rows: tuple[Row, ...]
    datasets: tuple[str, ...]
    measures: tuple[Measure, ...] = (Measure("AP"),)
    task: str = LINK
    published_in: str | None = None  # the paper's table with its figures; "" for DyGLib's alone, None for no figures
    open_to_others: bool = False
    figure: str = ""  # which picture is drawn in place of a table
    mmd_model: str = ""
    ranking: Ranking = Ranking()  # noqa: RUF009

    @property
    def stem(self) -> str:
        """Of its files."""
        return self.name.lower().replace(" ", "_")

    @property
    def result_task(self) -> str:
        """Training's results hold a dataset's sizes too."""
        return LINK if self.task == DATASET_SIZES else self.task

    def cells(self) -> list[tuple[Row, str]]:
        """The rows and datasets that need runs."""
        if self.task == SETTINGS:
            return []
        return [(row, dataset) for dataset in self.datasets for row in self.rows]

    def seeds_of(self, row: Row, seeds: Sequence[int]) -> Sequence[int]:
        """The paper gives the diagnosis for one run, and a model that learns nothing does not vary."""
        return seeds if self.task != DIAGNOSIS and row.spec.learns else seeds[:1]
