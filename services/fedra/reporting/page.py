"""The page itself. It has no script and loads nothing, so it can be mailed and opened anywhere."""

from jinja2 import Environment, PackageLoader, StrictUndefined

from fedra.features.labels import SYNTHETIC_PREFIX
from fedra.reporting import charts, views
from fedra.reporting.results import Results
from fedra.text import printable

_SETTINGS = (
    "state",
    "sites",
    "rounds",
    "quorum",
    "recipe",
    "partition",
    "defense",
    "attack",
    "seed",
    "model",
)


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
    labels = results.confusion.labels if results.confusion else []
    return environment.get_template("report.html").render(
        results=results,
        settings={name: results.settings[name] for name in _SETTINGS if name in results.settings},
        synthetic=results.synthetic or any(label.startswith(SYNTHETIC_PREFIX) for label in labels),
        attackers=set(results.attackers or ()),
        quality=views.quality(results.history),
        likeness=views.likeness(results.history),
        spans=views.spans(results.history),
        sites=views.site_rows(results.history),
        matrix=results.confusion and views.matrix(results.confusion),
        frame=charts,
    )
