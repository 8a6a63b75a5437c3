"""Fitting gradient-boosted trees with LightGBM."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import Any

import lightgbm
import numpy as np

from embedpipe.config.heads import Boosting
from embedpipe.heads.problem import Fitted, Problem
from embedpipe.heads.stored import Head
from embedpipe.heads.trees import Tree, Trees

_PATIENCE = 30
_ROUNDS_WITHOUT_TUNING = 100


def fit_boosting(problem: Problem, settings: Boosting) -> Fitted:
    if problem.link == "sigmoid":  # a booster for each label
        parts = [replace(problem, targets=flags.astype(float), classes=2) for flags in problem.targets.T]
    else:
        parts = [problem]
    by_fit = zip(*(boost(part, settings) for part in parts), strict=True)
    head, *by_fold = (convert(boosters, problem) for boosters in by_fit)
    return Fitted(head, by_fold)


def boost(problem: Problem, settings: Boosting) -> list[lightgbm.Booster]:
    """The booster of all rows, then each fold's. The folds find the number of rounds."""
    parameters = parameters_for(problem, settings)
    rows = lightgbm.Dataset(problem.features, problem.targets, weight=problem.weights, params=parameters)
    if not problem.splits:
        return [lightgbm.train(parameters, rows, min(settings.trees, _ROUNDS_WITHOUT_TUNING))]
    stopping = lightgbm.early_stopping(_PATIENCE, verbose=False)
    trial: Any = lightgbm.cv(
        parameters, rows, settings.trees, problem.splits, callbacks=[stopping], return_cvbooster=True
    )
    return [lightgbm.train(parameters, rows, trial["cvbooster"].best_iteration), *trial["cvbooster"].boosters]


def parameters_for(problem: Problem, settings: Boosting) -> dict[str, Any]:
    rows = len(problem.targets)
    objective = {0: "regression", 2: "binary"}.get(problem.classes, "multiclass")
    # LightGBM's own 20 rows a leaf would leave a small file with no split at all.
    min_leaf = min(20, max(1, rows // (5 * max(problem.classes, 2))))
    return {
        "objective": objective,
        "num_class": problem.classes if objective == "multiclass" else 1,
        "learning_rate": settings.learning_rate,
        "num_leaves": settings.leaves,
        "max_depth": -1 if settings.max_depth == "none" else settings.max_depth,
        "min_data_in_leaf": min_leaf if settings.min_leaf == "auto" else settings.min_leaf,
        "feature_fraction_bynode": problem.features_per_split(settings.max_features) / problem.width,
        "bagging_fraction": settings.subsample if rows * settings.subsample >= 20 else 1.0,
        "bagging_freq": 1,
        "lambda_l2": 1.0,
        "max_bin": 63,
        "min_data_in_bin": 1,
        "feature_pre_filter": False,
        "seed": problem.seed,
        "deterministic": True,
        "force_col_wise": True,
        "num_threads": problem.threads,
        "verbosity": -1,
    }


def convert(boosters: Sequence[lightgbm.Booster], problem: Problem) -> Head:
    trees = []
    for label, booster in enumerate(boosters):
        for index, tree in enumerate(_trees(booster)):
            # Of two classes, LightGBM's one score is the second's logit against zero.
            output = 1 if problem.classes == 2 else index % max(problem.classes, 1)
            trees.append(replace(tree, first_output=label if problem.link == "sigmoid" else output))
    return Head(Trees.join(trees), np.zeros(problem.classes or 1), problem.width, problem.link)


def _trees(booster: lightgbm.Booster) -> Iterator[Tree]:
    """Read LightGBM's text format."""
    for text in booster.model_to_string().partition("end of trees")[0].split("\nTree=")[1:]:
        lines = dict(line.split("=") for line in text.splitlines() if "=" in line)
        features, thresholds, left, right, values = (
            np.array(lines[name].split(), np.float64)
            for name in ("split_feature", "threshold", "left_child", "right_child", "leaf_value")
        )
        yield Tree(features, thresholds, np.column_stack([left, right]), values[:, None])
