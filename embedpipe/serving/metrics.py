"""The server's counters, for Prometheus."""

import os

from prometheus_client import CollectorRegistry, Counter, Histogram, generate_latest
from prometheus_client.multiprocess import MultiProcessCollector

from embedpipe.scoring.tally import Tally

SHARED_FOLDER_VARIABLE = "PROMETHEUS_MULTIPROC_DIR"  # in which several workers keep their counters
_SECONDS = 0.001, 0.0025, 0.005, 0.01, 0.025, 0.05, 0.1, 0.25, 0.5, 1, 2.5, 5, 10


class Metrics:
    def __init__(self) -> None:
        registry = self._registry = CollectorRegistry()
        self.requests = Counter(
            "embedpipe_requests", "Requests, by route and status.", ["route", "status"], registry=registry
        )
        self.seconds = Histogram(
            "embedpipe_request_seconds",
            "The time to answer a request for predictions.",
            buckets=_SECONDS,
            registry=registry,
        )
        self.batch_rows = Histogram(
            "embedpipe_batch_rows",
            "The rows in each pass through the model.",
            buckets=[2**n for n in range(12)],
            registry=registry,
        )
        self.reloads = Counter(
            "embedpipe_reloads", "New models that were found, by result.", ["result"], registry=registry
        )
        self._rows = Counter("embedpipe_rows", "Rows that were answered.", registry=registry)
        self._flagged = Counter(
            "embedpipe_flagged_rows", "Rows that were answered, by flag.", ["flag"], registry=registry
        )

    def count(self, tally: Tally) -> None:
        self._rows.inc(tally.rows)
        novel = sum(tally.novelty[1]) if tally.novelty else 0
        for flag, rows in (tally.counts | {"novel": novel, "truncated": tally.truncated_rows}).items():
            if rows:
                self._flagged.labels(flag).inc(rows)

    def text(self) -> bytes:
        if SHARED_FOLDER_VARIABLE not in os.environ:
            return generate_latest(self._registry)
        of_all_workers = CollectorRegistry()
        MultiProcessCollector(of_all_workers)
        return generate_latest(of_all_workers)
