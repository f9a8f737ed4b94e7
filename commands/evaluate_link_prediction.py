"""Score a trained model under other negatives, or by ranking. Its settings come from its checkpoint.

python evaluate_link_prediction.py --model_name DiffDyG --dataset_name synthetic --negative_sample_strategy filtered
python evaluate_link_prediction.py --model_name EdgeBank --dataset_name synthetic --num_negatives all
"""

from collections.abc import Sequence

from commands.options import Negatives, Saved, Seeds, Target
from commands.parsing import Flags, parse_flags
from evaluate_models_utils.settings import Ranking
from training.settings import Folders, Hardware, Protocol, Training
from utils.files import Result
from utils.settings import build, settings_of

GROUPS = (Target, Saved, Seeds, Negatives, Ranking, Protocol, Folders, Hardware)


def main(argv: Sequence[str] | None = None) -> None:
    flags = parse_flags(argv, __doc__, GROUPS)

    from evaluate_models_utils.tables import link_table, ranking_table

    results = evaluate(flags)
    print(ranking_table(results) if "ranking" in results[0] else link_table(results))


def evaluate(flags: Flags) -> list[Result]:
    from commands.choices import check_flags, named_model, new_setup, saved_run, saved_setup, seeds_to_train
    from training.results import LinkResults

    ranking, strategy = build(Ranking, flags), build(Negatives, flags).negative_sample_strategy
    unused = settings_of(Negatives if ranking.num_negatives else Ranking)
    spec = named_model(flags)
    if spec and not spec.learns and not build(Saved, flags).checkpoint:
        check_flags(flags, spec, GROUPS, unused)
        setup = new_setup(flags, spec, training=False)
        seeds = ((setup.fitted_scorer(seed), setup.checkpoint_record(seed)) for seed in seeds_to_train(flags, spec))
    else:
        checkpoints, dataset = saved_run(flags, spec)
        check_flags(flags, checkpoints[0].spec, (*GROUPS, Training), unused)
        setup = saved_setup(checkpoints[0], dataset, flags)
        seeds = ((setup.saved_scorer(checkpoint), checkpoint.record) for checkpoint in checkpoints)
    results = LinkResults(setup)
    if ranking.num_negatives:
        return [results.publish_ranking(scorer, record, ranking) for scorer, record in seeds]
    return [results.publish_evaluation(scorer, record, strategy) for scorer, record in seeds]
