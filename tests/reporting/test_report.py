"""`fedra report`."""

import json
from html.parser import HTMLParser

import pytest
from hypothesis import given
from hypothesis import strategies as st

from fedra.errors import DataError, SettingsError
from fedra.reporting import charts
from fedra.reporting.page import MAX_COLUMNS, quality, render, similarity
from fedra.reporting.results import Results
from fedra.testbed import synthetic
from tests.support.commands import fedra_json
from tests.support.sites import put


class Page(HTMLParser):
    def __init__(self, html):
        super().__init__()
        self.tags, self.texts = [], []
        self.feed(html)

    def handle_starttag(self, tag, attributes):
        self.tags.append((tag, dict(attributes)))

    def handle_data(self, data):
        self.texts.append(data.strip())

    def cells(self, kind):
        return [one for tag, one in self.tags if tag == "td" and kind in one.get("class", "").split()]


def round_of(number, verdicts, **figures):
    return {"round": number, "verdicts": [{"weight": 0.5} | one for one in verdicts], "figures": figures}


def test_a_simulations_page_shows_its_figures_and_every_verdict(tmp_path):
    synthetic.write_folder(tmp_path / "data", 0, per_family=12, benign=80)
    summary = fedra_json("simulate", tmp_path / "data", "--rounds", 2, "--attack", "scale", "--attackers", 1)
    fedra_json("report", put(tmp_path / "run.json", json.dumps(summary)), "--out", tmp_path / "page.html")
    page = Page((tmp_path / "page.html").read_text())
    rejected = [one for record in summary["history"] for one in record["verdicts"] if not one["accepted"]]
    assert len(page.cells("rejected")) == len(rejected) > 0
    assert rejected[0]["reasons"][0] in page.cells("rejected")[0]["title"]
    assert len(page.cells("accepted") + page.cells("limited")) == 8 - len(rejected)
    assert {f"{summary['accuracy']:.1%}", "attacker"} <= set(page.texts)
    assert len(page.cells("right") + page.cells("wrong")) == sum(
        count > 0 for row in summary["confusion"]["counts"] for count in row
    )
    assert any("synthetic: these figures" in text for text in page.texts)


def test_a_real_runs_page_comes_from_the_aggregator(federation, tmp_path):
    site = federation.start_site("a", seed=1)
    federation.train(rounds=2, quorum=1)
    report = "report", "--home", federation.folder / "operator", "--out", tmp_path / "page.html"
    for options in ([], ["--test", site.settings.home / "data"]):
        fedra_json(*report, *options)
        page = Page((tmp_path / "page.html").read_text())
        assert len(page.cells("accepted") + page.cells("limited")) == 2
        assert bool(page.cells("right")) == bool(options)
        assert "Accuracy" in page.texts
        assert "Honest rejected" not in page.texts


@pytest.mark.parametrize("source", [".", "results.json"])
def test_the_page_never_replaces_its_source(tmp_path, source):
    results = put(tmp_path / "results.json", '{"history": []}')
    with pytest.raises(SettingsError, match="would replace"):
        fedra_json("report", tmp_path / source, "--out", results)


def test_names_stay_text_and_the_page_loads_nothing():
    name = "\"'><img src=x></title></svg><script>"
    verdict = {"site": name, "accepted": False, "scores": {"cka": 0.5, name: 1}, "reasons": [name]}
    results = Results(
        history=[round_of(1, [verdict], rdr=1)], title=name, settings={"attack": name}, remarks=[name],
        attackers=[name], alone={name: {}}, confusion={"labels": [name], "counts": [[1]]},
    )  # fmt: skip
    page = Page(render(results))
    assert name in page.texts
    assert not {tag for tag, _ in page.tags} & {"img", "script", "link"}
    assert not any({"src", "href"} & set(attributes) for _, attributes in page.tags)


def test_a_long_run_is_shown_in_spans_that_hide_no_rejection():
    history = [round_of(n, [{"site": "a", "accepted": n != 777}], accuracy=0.9) for n in range(1, 2001)]
    page = Page(render(Results(history=history)))
    assert len(page.cells("accepted")) == MAX_COLUMNS - 1
    assert page.cells("mixed")[0]["title"] == "a, rounds 761\u2013800: 1 of 40 rejected"


@given(st.lists(st.tuples(st.dictionaries(st.just("bdr"), st.floats(0, 1)), st.floats(-2, 2)), max_size=8))
def test_every_point_lies_within_its_chart(rounds):
    history = [
        round_of(number, [{"site": "a", "accepted": True, "scores": {"cka": cka}}], **figures)
        for number, (figures, cka) in enumerate(rounds, start=1)
    ]
    results = Results(history=history)
    for chart in filter(None, (quality(results.history), similarity(results.history))):
        for point in (point for line in chart.lines.values() for point in line):
            assert charts.LEFT <= point.x <= charts.RIGHT
            assert charts.TOP <= point.y <= charts.BOTTOM


@pytest.mark.parametrize(
    "content", ["", "[]", "{}", '{"history": [], "confusion": {"labels": ["a"], "counts": []}}']
)
def test_other_files_are_refused_by_name(tmp_path, content):
    with pytest.raises(DataError, match=r"other\.json is not"):
        Results.read(put(tmp_path / "other.json", content))
