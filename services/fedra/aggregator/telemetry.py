"""What the aggregator tells Prometheus and its log about a run."""

import logging

from prometheus_client import CollectorRegistry, Counter, Gauge, Histogram

from fedra.aggregator.members import Members
from fedra.aggregator.runs import Run, Runs
from fedra.learning.rounds import RoundRecord

log = logging.getLogger(__name__)

_RECALLED_ROUNDS = 20


class Telemetry:
    """The aggregator's metrics."""

    def __init__(self, registry: CollectorRegistry) -> None:
        def gauge(name: str, meaning: str, *labels: str) -> Gauge:
            return Gauge(name, meaning, labels, registry=registry)

        self.running = gauge("fedra_run_active", "1 while a run is running.")
        self.waiting = gauge("fedra_run_waiting", "1 while a run waits for sites, the defence or the disk.")
        self.progress = gauge("fedra_run_progress_timestamp_seconds", "When the run last moved on.")
        self.round = gauge("fedra_round_number", "The latest run's last committed round.")
        self.version = gauge("fedra_model_version", "The current release, or 0.")
        self._participants = gauge("fedra_round_participants", "Sites that answered in the last round.")
        self._quality = gauge("fedra_model_quality_ratio", "The sites' figures for the model.", "figure")
        self._scores = gauge("fedra_site_defense_score", "The defence's scores.", "site", "score")
        self._weights = gauge("fedra_site_weight_ratio", "A site's weight in the last round.", "site")
        self._streaks = gauge("fedra_site_consecutive_rejections", "Updates rejected in a row.", "site")
        self._rejections = Counter("fedra_site_rejections", "Updates rejected.", ["site"], registry=registry)
        self._seconds = Histogram(
            "fedra_round_duration_seconds",
            "From a round's opening to its commit.",
            buckets=(0.1, 0.3, 1, 3, 10, 30, 100, 300, 1000, 3000),
            registry=registry,
        )

    def run_taken_up(self, run: Run) -> None:
        self.running.set(1)
        self.progress.set_to_current_time()
        self.round.set(run.committed)

    def committed(self, run: Run, record: RoundRecord, seconds: float) -> None:
        self._seconds.observe(seconds)
        self.progress.set_to_current_time()
        self._show(record)
        for verdict in record.verdicts:
            self._rejections.labels(verdict.site).inc(not verdict.accepted)
        _log_round(run, record)

    def restore_gauges(self, runs: Runs, members: Members) -> None:
        """Set the gauges from the last stored rounds, so that a restart neither blanks nor silences them."""
        if latest := runs.get():
            for _, record in runs.rounds(latest.id, after=latest.committed - _RECALLED_ROUNDS):
                self._show(record)
        for member in members:
            if not members.is_active(member.name):
                self.forget(member.name)

    def _show(self, record: RoundRecord) -> None:
        self.round.set(record.round)
        self._participants.set(len(record.verdicts))
        for figure, value in record.figures.items():
            self._quality.labels(figure).set(value)
        self._scores.clear()
        self._weights.clear()
        for verdict in record.verdicts:
            self._weights.labels(verdict.site).set(verdict.weight)
            streak = self._streaks.labels(verdict.site)
            if verdict.accepted:
                streak.set(0)
            else:
                streak.inc()
            for name, score in verdict.scores.items():
                self._scores.labels(verdict.site, name).set(score)

    def forget(self, site: str) -> None:
        """End the alert about a site that the operator has dealt with."""
        self._streaks.remove_by_labels({"site": site})


def _log_round(run: Run, record: RoundRecord) -> None:
    where = {"run": run.id, "round": record.round}
    rejected = record.rejected
    figures = "".join(f", {name} {value:.1%}" for name, value in record.figures.items())
    counts = len(record.verdicts) - len(rejected), len(record.verdicts)
    log.info(
        "round %d/%d: %d of %d updates accepted%s",
        record.round,
        run.settings.rounds,
        *counts,
        figures,
        extra=where,
    )
    for verdict in rejected:
        log.warning(
            "rejected %s: %s", verdict.site, "; ".join(verdict.reasons), extra=where | {"site": verdict.site}
        )
