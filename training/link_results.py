"""A model's metrics, with the oracle's and EdgeBank's on the same queries beside them."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

from evaluate_models_utils.link_evaluation import PARTS, Case
from evaluate_models_utils.scoring import Scorer
from models.EdgeBank import EdgeBank, EdgeBankConfig
from models.registry import find_model
from training.checkpoints import Checkpoint
from training.experiment import Experiment
from utils.device.runtime import release_freed_memory
from utils.settings import build


class LinkReport:
    def __init__(self, experiment: Experiment) -> None:
        self.experiment, self.evaluation = experiment, experiment.data.evaluation
        self._context: dict[Case, dict[str, Any]] = {}  # the same for every seed

    def saved_scorer(self, folder: Path) -> Scorer:
        checkpoint = Checkpoint.open(folder)
        return self.experiment.scorer(checkpoint.model(self.experiment.runtime.device), checkpoint.seed)

    def describe(
        self, scorer: Scorer, seed: int, strategies: Sequence[str], parts: Sequence[str], also_validate: str = ""
    ) -> dict[str, dict[str, Any]]:
        """Metrics by negative strategy and part. The scorer's state must be the one at the end of training."""
        experiment, evaluation = self.experiment, self.evaluation
        cases = evaluation.cases([also_validate] if also_validate else [], PARTS[:2]) + evaluation.cases(
            strategies, parts
        )
        scores = evaluation.score(scorer, [case for case in cases if case[0] not in experiment.config_for])
        for strategy, config in experiment.config_for.items():
            if own := [case for case in cases if case[0] == strategy]:
                scores |= evaluation.score(experiment.fitted_scorer(experiment.new_model(seed, config), seed), own)
        self.add_context(cases)

        described: dict[str, dict[str, Any]] = {strategy: {} for strategy in strategies}
        for case in cases:
            details = evaluation.breakdown(case, *scores[case], scorer.past) if case[1].endswith("test") else {}
            described[case[0]][case[1]] = evaluation.metrics(case, *scores[case]) | self._context[case] | details
        return described

    def add_context(self, cases: Sequence[Case]) -> dict[Case, dict[str, Any]]:
        """The oracle where negatives keep the source, and on test events EdgeBank in its tuned mode."""
        experiment, evaluation, data = self.experiment, self.evaluation, self.experiment.data
        by_config: dict[EdgeBankConfig, list[Case]] = {}
        for case in cases:
            if case not in self._context:
                self._context[case] = evaluation.oracle(case) if case[0] in ("random", "filtered") else {}
                if case[1].endswith("test"):
                    tuned = find_model("EdgeBank").preset(data.dataset.name, load_best_configs=True, purpose=case[0])
                    config = build(EdgeBankConfig, tuned, {"test_ratio": data.protocol.test_ratio})
                    by_config.setdefault(config, []).append(case)
        for config, own in by_config.items():
            release_freed_memory()
            bank = Scorer(EdgeBank(config, data.shape), data.graphs[1], experiment.runtime)
            bank.observe(data.splits.train)
            for case, scores in evaluation.score(bank, own).items():
                self._context[case]["edge_bank"] = evaluation.metrics(case, *scores)
        return self._context
