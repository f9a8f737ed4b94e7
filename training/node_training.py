"""Training and scoring the node classifier, on the link-prediction model of the same seed."""

import time
from dataclasses import asdict, dataclass
from typing import Any

import torch
from torch import Tensor
from torch.nn import functional as F

from evaluate_models_utils.node_evaluation import NodeClassifier, classifier_metrics, encode_events, split_labels
from models.base import PairEncoder
from models.flags import DropoutRate
from training.checkpoints import TENSORS, Checkpoint, copied, read_tensors
from training.experiment import Experiment, Flags, check_flags, chosen_model, digest
from training.link_training import LinkTrainer
from training.loop import RESUME, Task, is_finished, train_until_stopped
from training.runs import Run, exclusive, result_record
from training.saved_runs import LATEST, NotTrained, experiment_of, matching_run, run_of
from training.settings import Runs, Selection, Training
from training.step import WeightAverage, make_optimizer
from utils.data.splits import split_events
from utils.errors import DiffDyGError
from utils.files import read_json, write_bytes
from utils.progress import note
from utils.settings import build, parse_known

TASK = "node_classification"


@dataclass(frozen=True)
class _Head:
    dropout: DropoutRate = 0.1


class NodeClassification:
    """Model flags pick the encoder. Training flags and --dropout are the classifier's, and a missing encoder's."""

    def __init__(self, flags: Flags) -> None:
        self.flags, self.spec = flags, chosen_model(flags)
        check_flags(
            {name: flags[name] for name in flags if name != "dropout"}, self.spec, unused=["negative_sample_strategy"]
        )
        if not issubclass(self.spec.model_class, PairEncoder):
            raise DiffDyGError(f"{self.spec.name} has no embeddings, so there is nothing to classify nodes from.")
        self.selection, self.runs = build(Selection, flags), build(Runs, flags)
        self.wanted = Experiment.from_flags(flags, self.spec)
        data = self.wanted.data
        self.splits = split_events(
            data.dataset, data.protocol.val_ratio, data.protocol.test_ratio, hold_out_nodes=False
        )
        self.labels = split_labels(data.dataset, self.splits)
        preset = self.spec.preset(data.dataset.name, self.selection.load_best_configs, TASK)
        self.training = build(Training, preset, flags)
        self.dropout = build(_Head, asdict(self.wanted.config), preset, flags).dropout
        self.seeds = list(range(self.selection.seed, self.selection.seed + self.runs.num_runs))

    def _encoders(self) -> dict[int, Checkpoint]:
        flags = {name: value for name, value in self.flags.items() if name != "dropout"}
        data = self.wanted.data
        return matching_run(flags | asdict(data.protocol), self.spec, data.dataset.fingerprint)

    def _encode(self, encoder: Checkpoint) -> tuple[Experiment, Run, dict[str, Tensor]]:
        experiment = experiment_of(encoder, self.flags, self.wanted.data.dataset)
        scorer = experiment.scorer(encoder.model(experiment.runtime.device), encoder.seed)
        embeddings = encode_events(scorer, self.splits, encoder.seed, experiment.data.protocol.same_time_visible)
        return experiment, run_of(encoder, experiment), embeddings

    def _score(self, classifier: NodeClassifier, embeddings: dict[str, Tensor], part: str) -> dict[str, float]:
        return classifier_metrics(classifier, embeddings[part], self.labels[part])

    def _result(
        self, encoder: Checkpoint, experiment: Experiment, classifier: NodeClassifier, embeddings: dict[str, Tensor]
    ) -> dict[str, Any]:
        metrics = {part: self._score(classifier, embeddings, part) for part in ("validation", "test")}
        record = result_record(experiment, run_of(encoder, experiment), TASK, metrics, encoder.record["settings"])
        return record | {"metrics": metrics}

    def train(self) -> list[dict[str, Any]]:
        try:
            encoders = self._encoders()
        except NotTrained:
            encoders = {}
        # Further seeds of an existing run take its settings, so that all seeds have the same encoder.
        link = self.wanted
        if encoders:
            first = next(iter(encoders.values()))
            own = {"output_dir": self.selection.output_dir, "gpu": self.selection.gpu}
            precision = {"precision": first.record["settings"]["precision"]}
            link = Experiment.from_flags(first.flags | own | precision, self.spec, link.data.dataset)
        results = []
        for seed in self.seeds:
            if seed not in encoders or (encoders[seed].folder / RESUME).exists():
                note(f"Seed {seed} has no finished link-prediction model to encode with. Training it first.")
                LinkTrainer(link, self.runs).run_seed(seed)
                encoders[seed] = Checkpoint.open(Run.of(link, seed).folder)
            results.append(self._train_seed(encoders[seed]))
        return results

    def _train_seed(self, encoder: Checkpoint) -> dict[str, Any]:
        settings = asdict(self.training) | {"dropout": self.dropout}
        name, run = f"{TASK}_{digest(settings)}", run_of(encoder, self.wanted)
        folder, kept = encoder.folder / name, run.result_path(f"{name}_")
        with exclusive(folder):
            if is_finished(folder, kept):
                note(f"Seed {run.seed} is already finished.")
                result = read_json(kept, "result")
            else:
                started = time.perf_counter()
                experiment, _, embeddings = self._encode(encoder)
                torch.manual_seed(run.seed)
                classifier = NodeClassifier(embeddings["train"].shape[1], self.dropout)
                task, interval = self._task(classifier, embeddings), self.runs.test_interval_epochs
                best, history = train_until_stopped(task, self.training, interval, folder, run.seed, run.log)
                classifier.load_state_dict(best)
                result = self._result(encoder, experiment, classifier, embeddings) | asdict(history)
                result |= {"classifier": settings, "timings": {"train_seconds": time.perf_counter() - started}}
            run.publish(result, f"{TASK}_", keep_as=f"{name}_")
            write_bytes(encoder.folder / f"{LATEST}_{TASK}", name.encode())
            (folder / RESUME).unlink(missing_ok=True)
        return result

    def _task(self, classifier: NodeClassifier, embeddings: dict[str, Tensor]) -> Task:
        # The classifier is so small that the CPU is the fastest place for it.
        optimizer, size = make_optimizer(classifier.parameters(), self.training), self.training.batch_size
        batches = list(zip(embeddings["train"].split(size), self.labels["train"].split(size), strict=True))

        def train_epoch(epoch: int) -> float:
            classifier.train()
            total, average = 0.0, WeightAverage(classifier.parameters()) if self.training.average_weights else None
            for inputs, labels in batches:
                optimizer.zero_grad()
                loss = F.binary_cross_entropy_with_logits(classifier(inputs), labels)
                loss.backward()
                optimizer.step()
                total += loss.item()
                if average:
                    average.add_step()
            if average:
                average.apply()
            return total / len(batches)

        return Task(
            classifier,
            optimizer,
            train_epoch,
            capture=lambda: copied(classifier.state_dict()),
            validate=lambda: self._score(classifier, embeddings, "validation"),
            test=lambda: self._score(classifier, embeddings, "test"),
        )

    def evaluate(self) -> list[dict[str, Any]]:
        """The classifier with the typed settings if there is one, or else the latest."""
        encoders, results = self._encoders(), []
        pointers = {seed: encoder.folder / f"{LATEST}_{TASK}" for seed, encoder in encoders.items()}
        trained = sorted(seed for seed, pointer in pointers.items() if pointer.exists())
        seeds = self.seeds if "num_runs" in self.flags else self.seeds[:1] if "seed" in self.flags else trained or [0]
        if missing := [seed for seed in seeds if seed not in trained]:
            raise NotTrained(f"Seeds {missing} have no trained classifier. Run train_node_classification.py first.")
        typed = f"{TASK}_{digest(asdict(self.training) | {'dropout': self.dropout})}"
        for seed in seeds:
            encoder = encoders[seed]
            asked = parse_known(Training, self.flags) or "dropout" in self.flags
            name = typed if asked and (encoder.folder / typed / TENSORS).exists() else pointers[seed].read_text()
            experiment, run, embeddings = self._encode(encoder)
            classifier = NodeClassifier(embeddings["train"].shape[1], 0.0)
            classifier.load_state_dict(read_tensors(encoder.folder / name / TENSORS)[0])
            run.log(f"Using {encoder.folder / name}")
            results.append(self._result(encoder, experiment, classifier, embeddings))
            run.publish(results[-1], f"evaluate_{TASK}_", keep_as=f"evaluate_{name}_")
        return results
