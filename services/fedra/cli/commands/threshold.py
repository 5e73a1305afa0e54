"""`fedra threshold`: a site's own threshold."""

from typing import TYPE_CHECKING, Annotated, Any

import typer

from fedra.cli import homes, options, site_files
from fedra.cli.output import percent, print_json, print_table, say
from fedra.errors import DataError, ModelError

if TYPE_CHECKING:
    from fedra.learning.model import Model
    from fedra.site.settings import SiteSettings
    from fedra.site.store.samples import SampleStore

app, group = typer.Typer(), typer.Typer(no_args_is_help=True)
app.add_typer(
    group, name="threshold", help="Set the site's threshold from its own clean files.", rich_help_panel="Site"
)


@group.command()
def fit(
    paths: Annotated[
        list[str], typer.Argument(metavar="PATH...", help="Clean files, at best ones that were not imported.")
    ],
    false_alarms: Annotated[
        float,
        typer.Option(min=0.0001, max=0.5, metavar="RATE", help="The share of them that may be flagged."),
    ] = 0.01,
    passwords: site_files.Passwords = None,
    home: homes.SiteHome = homes.HERE,
    json: options.Json = False,
) -> None:
    """Hold the site's scans to a rate of false alarms on these files, under this and each later release."""
    from fedra.site import threshold

    with site_files.site(home, passwords) as (settings, store):
        model = _model(settings)
        records, others = site_files.parse_files(paths, settings)
        if failed := [item for item in others if item.verdict == "error"]:
            say(f"Left out {len(failed):,}, such as {failed[0].place}: {failed[0].reason}")
        threshold.save(store.vault, threshold.Calibration.of(false_alarms, records, store))
        _show(model, store, json)


@group.command()
def show(home: homes.SiteHome = homes.HERE, json: options.Json = False) -> None:
    """Compare the site's threshold with the release's."""
    with site_files.site(home) as (settings, store):
        _show(_model(settings), store, json)


@group.command()
def clear(home: homes.SiteHome = homes.HERE, json: options.Json = False) -> None:
    """Go back to the release's threshold, and delete the clean files' fields."""
    from fedra.site import threshold

    with site_files.site(home) as (_, store):
        threshold.save(store.vault, None)
    homes.done(json, "The site's scans use the release's threshold.", site=None)


def _model(settings: "SiteSettings") -> "Model":
    from fedra.data.schema import PE_FIELDS

    if (model := site_files.installed_model(settings)) is None:
        raise ModelError("the site has no model yet: wait for the first release")
    if not set(model.plan.fields) <= set(PE_FIELDS):
        raise ModelError("the site's model judges table rows, not files")
    return model


def _show(model: "Model", store: "SampleStore", json: bool) -> None:
    from fedra.site import threshold

    calibration, ransomware = threshold.load(store.vault), _ransomware_scores(model, store)
    clean = calibration.scores(model).tolist() if calibration else []

    def effect(limit: float) -> dict[str, Any]:
        return {"threshold": limit, "false_alarms": _share(clean, limit), "rdr": _share(ransomware, limit)}

    effects = {"release": effect(model.threshold)}
    if calibration:
        effects["site"] = effect(calibration.applied(model).threshold)
    if json:
        print_json({"model_version": model.version, "clean_files": len(clean), "site": None} | effects)
        return
    print_table(
        [
            "Threshold of",
            "Value",
            f"Flagged of {len(clean):,} clean",
            f"Found of {len(ransomware):,} ransomware",
        ],
        (
            [f"the {whose}", f"{one['threshold']:.4f}", percent(one["false_alarms"]), percent(one["rdr"])]
            for whose, one in effects.items()
        ),
        title=f"Model version {model.version}",
    )
    say(f"Scans through the site use the threshold of the {'site' if calibration else 'release'}.")


def _ransomware_scores(model: "Model", store: "SampleStore") -> list[float]:
    """Of the site's own ransomware that it does not train on."""
    from fedra.data.labels import BENIGN
    from fedra.site.store.samples import split_in_place

    try:
        held_out = split_in_place(model.plan, store.samples(model.plan.fields)).held_out
    except DataError:
        return []
    return list(model.predict(held_out.values[held_out.labels != BENIGN]).scores.tolist())


def _share(scores: list[float], threshold: float) -> float | None:
    return sum(score >= threshold for score in scores) / len(scores) if scores else None
