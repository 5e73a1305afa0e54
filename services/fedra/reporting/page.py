"""The report: one HTML page. It has no script and loads nothing, so it can be mailed and opened anywhere."""

import math
import re
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass

from jinja2 import Environment, PackageLoader, StrictUndefined

from fedra.data.labels import SYNTHETIC_PREFIX
from fedra.learning.metrics import Confusion
from fedra.learning.rounds import RoundRecord, Verdict
from fedra.reporting import charts
from fedra.reporting.charts import Chart, Point, percent_ticks, plot
from fedra.reporting.results import Results, natural_order, site_histories
from fedra.text import printable

MAX_COLUMNS = 50
"""A longer run is shown in spans of several rounds."""
MAX_CLASSES = 70

_CURVES = {"Accuracy": "accuracy", "RDR": "rdr", "BDR": "bdr"}
_MAX_POINTS = 200
_MOST_NINES = 6

_SETTINGS = (
    "state",
    "sites",
    "rounds",
    "quorum",
    "recipe",
    "baseline",
    "partition",
    "defense",
    "attack",
    "seed",
    "model",
)


@dataclass(frozen=True)
class Cell:
    """What became of one site's updates in one span of rounds."""

    state: str
    """accepted, limited, mixed, rejected or absent."""
    note: str


@dataclass(frozen=True)
class SiteRow:
    """One site's row in the table of verdicts."""

    site: str
    cells: list[Cell]
    sent: int
    rejected: int
    reasons: list[tuple[str, str]]
    """For each kind of reason, its latest wording and the rounds that it was given in."""


@dataclass(frozen=True)
class Matrix:
    """The part of a confusion matrix that is shown."""

    columns: list[str]
    rows: dict[str, list[int]]
    left_out: int


def quality(history: Sequence[RoundRecord]) -> Chart | None:
    """A round's figures are those of the model before it, so they stand at the round before."""
    step = math.ceil(len(history) / _MAX_POINTS) or 1
    shown = history[::-step][::-1]  # counted from the end, so that the last round is among them
    lines = {
        name: [
            Point(one.round - 1, rate, f"{name} after {one.round - 1} rounds: {rate:.1%}")
            for one in shown
            if (rate := one.figures.get(key)) is not None
        ]
        for name, key in _CURVES.items()
    }
    rates = [point.y for points in lines.values() for point in points]
    return plot(lines, percent_ticks(min(rates))) if rates else None


def spans(history: Sequence[RoundRecord]) -> list[Sequence[RoundRecord]]:
    size = math.ceil(len(history) / MAX_COLUMNS) or 1
    return [history[start : start + size] for start in range(0, len(history), size)]


def similarity(history: Sequence[RoundRecord]) -> Chart | None:
    """Each site's CKA in the last round of each span. The axis counts nines, since scores crowd below 1."""
    lines = defaultdict(list)
    for one in (span[-1] for span in spans(history)):
        for verdict in one.verdicts:
            if (score := verdict.scores.get("cka")) is not None:
                nines = -math.log10(min(max(1 - score, 10**-_MOST_NINES), 1))
                note = f"{verdict.site}, round {one.round}: CKA {score:.6f}"
                lines[verdict.site].append(Point(one.round, nines, note, marked=not verdict.accepted))
    if not lines:
        return None
    heights = [point.y for points in lines.values() for point in points]
    low = math.floor(min(heights))
    nines_shown = range(low, max(math.ceil(max(heights)), low + 1) + 1)
    return plot(
        {site: lines[site] for site in sorted(lines, key=natural_order)},
        {f"{1 - 10**-nines:.{nines}f}": nines for nines in nines_shown},
    )


def site_rows(history: Sequence[RoundRecord]) -> list[SiteRow]:
    columns = [[one.round for one in span] for span in spans(history)]
    rows = []
    for one in site_histories(history):
        cells = [_cell(one.site, rounds, one.verdicts) for rounds in columns]
        rows.append(SiteRow(one.site, cells, len(one.verdicts), len(one.rejected), _reasons(one.verdicts)))
    return rows


def matrix(confusion: Confusion) -> Matrix:
    """Without labels that no sample had or got. Of very many, those with the most samples."""
    labels, counts = confusion.labels, confusion.counts
    sizes = [sum(row) + sum(column) for row, column in zip(counts, zip(*counts, strict=True), strict=True)]
    used = [index for index, size in enumerate(sizes) if size]
    shown = sorted(sorted(used, key=lambda index: -sizes[index])[:MAX_CLASSES])
    rows = {labels[i]: [counts[i][j] for j in shown] for i in shown if any(counts[i][j] for j in shown)}
    return Matrix([labels[index] for index in shown], rows, len(used) - len(shown))


def _cell(site: str, rounds: list[int], verdicts: dict[int, Verdict]) -> Cell:
    heading = f"{site}, {_rounds(rounds)}"
    given = [verdicts[number] for number in rounds if number in verdicts]
    if not given:
        return Cell("absent", f"{heading}: no update")
    rejected = [verdict for verdict in given if not verdict.accepted]
    telling = (rejected or [verdict for verdict in given if verdict.reasons] or given)[-1]
    if rejected:
        state = "rejected" if len(rejected) == len(given) else "mixed"
        outcome = "rejected" if len(given) == 1 else f"{len(rejected)} of {len(given)} rejected"
    else:
        state = "limited" if telling.reasons else "accepted"
        outcome = f"weight {telling.weight:.2f}"
    scores = ", ".join(f"{name} {score:.4g}" for name, score in telling.scores.items())
    return Cell(state, "\n".join(filter(None, [f"{heading}: {outcome}", *telling.reasons, scores])))


def _reasons(verdicts: dict[int, Verdict]) -> list[tuple[str, str]]:
    """Reasons that differ only in their numbers are of one kind."""
    kinds = defaultdict(list)
    for number, verdict in verdicts.items():
        for reason in verdict.reasons:
            kinds[re.sub(r"[\d.,]+", "", reason)].append((number, reason))
    return [(given[-1][1], _rounds([number for number, _ in given])) for given in kinds.values()]


def _rounds(numbers: list[int]) -> str:
    """Such as `rounds 1-3, 7`."""
    present = set(numbers)
    starts = sorted(number for number in present if number - 1 not in present)
    ends = sorted(number for number in present if number + 1 not in present)
    runs = [f"{a}" if a == b else f"{a}\u2013{b}" for a, b in zip(starts, ends, strict=True)]
    listed = ", ".join(runs[:12]) + (f" and on, {len(present):,} in all" if len(runs) > 12 else "")
    return f"round{'s' if len(present) > 1 else ''} {listed}"


def render(results: Results) -> str:
    environment = Environment(
        loader=PackageLoader("fedra.reporting", "templates"),
        autoescape=True,
        undefined=StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    environment.filters["percent"] = lambda rate: "\u2013" if rate is None else f"{rate:.1%}"
    environment.filters["plain"] = lambda text: "\n".join(map(printable, str(text).split("\n")))
    labels = results.confusion.labels if results.confusion else ()
    return environment.get_template("report.html").render(
        results=results,
        settings={name: results.settings[name] for name in _SETTINGS if name in results.settings},
        synthetic=results.synthetic or any(label.startswith(SYNTHETIC_PREFIX) for label in labels),
        attackers=set(results.attackers or ()),
        quality=quality(results.history),
        similarity=similarity(results.history),
        spans=spans(results.history),
        sites=site_rows(results.history),
        matrix=results.confusion and matrix(results.confusion),
        frame=charts,
    )
