"""Metrics and the report, from plain values alone."""

METRIC_NAMES = {
    "accuracy": "accuracy", "balanced_accuracy": "balanced accuracy", "macro_f1": "macro F1", "f1": "F1",
    "micro_f1": "micro F1", "roc_auc": "ROC AUC", "log_loss": "log loss", "pearson": "Pearson correlation",
    "spearman": "Spearman correlation", "rmse": "RMSE", "mae": "MAE",
}  # fmt: skip
