"""Fitting gradient-boosted trees with LightGBM."""

from typing import Any

import lightgbm
import numpy as np

from embedpipe.config.settings import Boosting
from embedpipe.heads.problem import Problem
from embedpipe.heads.stored import Head
from embedpipe.heads.trees import Tree, Trees

_PATIENCE = 30
_ROUNDS_WITHOUT_TUNING = 100


def fit_boosting(problem: Problem, settings: Boosting) -> Head:
    return convert(boost(problem, settings), problem.classes)


def boost(problem: Problem, settings: Boosting) -> lightgbm.Booster:
    """Find the number of rounds on the tuning rows, then fit that many on all rows."""
    parameters = parameters_for(problem, settings)
    rows = lightgbm.Dataset(problem.features, problem.targets, weight=problem.weights, params=parameters)
    rounds = min(settings.trees, _ROUNDS_WITHOUT_TUNING)
    if problem.is_tuning.any():
        fit, tuning = (
            rows.subset(np.flatnonzero(side).tolist()) for side in (~problem.is_tuning, problem.is_tuning)
        )
        stopping = lightgbm.early_stopping(_PATIENCE, verbose=False)
        rounds = lightgbm.train(
            parameters, fit, settings.trees, [tuning], callbacks=[stopping]
        ).best_iteration
    return lightgbm.train(parameters, rows, rounds)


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


def convert(booster: lightgbm.Booster, classes: int) -> Head:
    """Read LightGBM's text format. Its one binary score is the second class's logit against zero."""
    trees = []
    for index, text in enumerate(booster.model_to_string().partition("end of trees")[0].split("\nTree=")[1:]):
        lines = dict(line.split("=") for line in text.splitlines() if "=" in line)
        features, thresholds, left, right, values = (
            np.array(lines[name].split(), np.float64)
            for name in ("split_feature", "threshold", "left_child", "right_child", "leaf_value")
        )
        output = 1 if classes == 2 else index % max(classes, 1)
        trees.append(Tree(features, thresholds, np.column_stack([left, right]), values[:, None], output))
    return Head(Trees.join(trees), np.zeros(classes or 1), booster.num_feature(), softmax=bool(classes))
