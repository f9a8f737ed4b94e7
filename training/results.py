"""A trained model's results: under negatives, with the oracle and EdgeBank beside it, or by ranking."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from evaluate_models_utils.baselines import edge_bank_metrics
from evaluate_models_utils.link_evaluation import PARTS, Case
from evaluate_models_utils.ranking import RankingEvaluation, StoredNegatives
from evaluate_models_utils.scoring import Scorer
from evaluate_models_utils.settings import Ranking
from models.EdgeBank import EdgeBankConfig
from models.registry import find_model
from training.runs import SeedFiles
from training.setup import Setup
from utils.errors import DiffDyGError
from utils.files import Result
from utils.progress import Stopwatch
from utils.settings import build


class LinkResults:
    """Scorers must have the state at the end of training."""

    def __init__(self, setup: Setup) -> None:
        self.setup, self.evaluation = setup, setup.data.evaluation
        self._baselines: dict[Case, Result] = {}  # the same for every seed

    def under_negatives(self, scorer: Scorer, seed: int, wanted: Sequence[Case]) -> dict[str, Result]:
        """Metrics by negative strategy and part."""
        setup, evaluation, config_for = self.setup, self.evaluation, self.setup.recipe.config_for
        cases = [case for strategy, part in wanted for case in evaluation.cases([strategy], [part])]
        scores = evaluation.score(scorer, [case for case in cases if case[0] not in config_for])
        for strategy, config in config_for.items():
            if own := [case for case in cases if case[0] == strategy]:
                retuned = replace(setup, recipe=replace(setup.recipe, config=config))
                scores |= evaluation.score(retuned.fitted_scorer(seed), own)
        self._add_baselines([case for case in cases if case not in self._baselines])

        described: dict[str, Result] = {strategy: {} for strategy, _ in wanted}
        for strategy, part in cases:
            case = strategy, part
            details = evaluation.breakdown(case, *scores[case], scorer) if part.endswith("test") else {}
            described[strategy][part] = evaluation.metrics(case, *scores[case]) | self._baselines[case] | details
        return described

    def _add_baselines(self, cases: Sequence[Case]) -> None:
        """The oracle where negatives keep the source, and on test events EdgeBank in its tuned mode."""
        data, by_config = self.setup.data, dict[EdgeBankConfig, list[Case]]()
        for strategy, part in cases:
            case = strategy, part
            self._baselines[case] = self.evaluation.oracle(case) if strategy in ("random", "filtered") else {}
            if part.endswith("test"):
                tuned = find_model("EdgeBank").preset(data.dataset.name, load_best_configs=True, purpose=strategy)
                config = build(EdgeBankConfig, tuned, {"test_ratio": data.protocol.test_ratio})
                by_config.setdefault(config, []).append(case)
        for config, own in by_config.items():
            for case, metrics in edge_bank_metrics(self.evaluation, own, config, data.dataset.undirected).items():
                self._baselines[case]["edge_bank"] = metrics

    def publish_evaluation(self, scorer: Scorer, record: dict[str, Any], strategy: str) -> Result:
        """`record` is the checkpoint's."""
        watch = Stopwatch()
        negatives = self.under_negatives(scorer, record["seed"], [(strategy, part) for part in PARTS])
        if "test" not in negatives[strategy]:
            raise DiffDyGError("There are no negatives to score against: every possible one is a real event.")
        result = self.setup.result(record, "link_prediction", negatives[strategy])
        result |= {"negative_sample_strategy": strategy, "negatives": negatives}
        return self._publish(result, f"{strategy}_negative_sampling_", watch)

    def publish_ranking(self, scorer: Scorer, record: dict[str, Any], settings: Ranking) -> Result:
        watch, prefix = Stopwatch(), f"ranking_{settings.ranking_split}_{settings.num_negatives}_"
        prefix += "unseen_" if settings.exclude_seen else ""
        prefix += f"shortlist{settings.shortlist}_" if settings.shortlist else ""
        prefix += f"sample{settings.max_events}_" if settings.max_events else ""
        result = self.setup.result(record, "ranking", {}) | {"ranking": self._by_ranking(scorer, settings)}
        return self._publish(result, prefix, watch)

    def _publish(self, result: Result, prefix: str, watch: Stopwatch) -> Result:
        result["timings"] = watch.read("evaluation_")
        files, precision = SeedFiles.of(result, self.setup.output_dir), result["scoring_precision"]
        kept = prefix if precision == "float32" else f"{precision}_{prefix}"
        files.log(f"Wrote {files.publish(result, prefix, keep_as=kept)}")
        return result

    def _by_ranking(self, scorer: Scorer, settings: Ranking) -> Result:
        data, stored = self.setup.data, None
        if settings.num_negatives == "dataset":
            folder, stem = data.dataset.folder, f"negatives_{settings.ranking_split}"
            if not folder or not (folder / f"{stem}.npy").exists():
                name = data.dataset.name
                raise DiffDyGError(f"{name} has no negatives of its own. Give --num_negatives a number, or all.")
            ids, offsets = (np.load(folder / f"{stem}{suffix}.npy", mmap_mode="r") for suffix in ("", "_offsets"))
            stored = StoredNegatives(ids, offsets)
        return RankingEvaluation(data.splits, settings, data.protocol.same_time_visible, stored).measure(scorer)
