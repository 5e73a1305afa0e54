"""What one site learns reaches the others, through real services under the default defence and recipe."""

import random

import pytest

from fedra.data.labels import Classes
from fedra.testbed import synthetic
from fedra.testbed.synthetic_pe import ARM64, Blueprint, build
from fedra.v1 import scan_pb2 as pb
from tests.support.commands import fedra_json
from tests.support.federation import eventually, metrics
from tests.support.sites import client_of, put


@pytest.fixture
def sites(bare_federation):
    bare_federation.start_defense(rule="default")
    bare_federation.start_aggregator(auto_release=True)
    return [bare_federation.start_site(name, seed) for seed, name in enumerate("abc")]


def release(federation, sites, **settings):
    version = federation.train(quorum=len(sites), **settings).model_version
    eventually(
        lambda: all(site.installer.model and site.installer.model.version == version for site in sites)
    )
    return version


def builds(count, seed, **habits):
    """Builds of one program: its toolchain's habits stay, and its sizes drift."""
    chance = random.Random(seed)
    return [
        build(
            Blueprint(
                **habits,
                code_size=chance.randrange(0x90000, 0xB0000),
                entry_offset=chance.randrange(0x200),
                timestamp=chance.randrange(1 << 30),
                serial=chance.randbytes(16),
            )
        )
        for _ in range(count)
    ]


def toolchains():
    """The habits of each family's first strain, but for the size of its code."""
    for family in synthetic.FAMILIES:
        habits = synthetic._as_arguments(synthetic._strains(family)[0])
        yield {name: habit for name, habit in habits.items() if name != "code_size"}


def drop(site, label, contents):
    def held():
        return metrics(site.settings.http)["fedra_site_samples",]

    eventually(lambda: held() >= 66)
    before = held()
    for number, content in enumerate(contents):
        put(site.settings.home / "data" / label / f"dropped-{number}.exe", content)
    eventually(lambda: held() == before + len(contents))


def test_a_false_alarm_corrected_at_two_sites_passes_at_a_third(bare_federation, sites, tmp_path):
    a, b, c = sites
    first = release(bare_federation, sites)
    # An in-house tool from the toolchain of a family: the one whose builds the model is surest of.
    with client_of(a) as at_a, client_of(c) as at_c:
        programs = [builds(25, 1, **habits) for habits in toolchains()]
        tool, *similar = max(programs, key=lambda files: at_a.scan("", files[0])[0].score)
        assert at_a.scan("tool.exe", tool)[0].verdict == pb.OUTCOME_RANSOMWARE

        fedra_json("samples", "label", "benign", put(tmp_path / "tool.exe", tool), "--home", a.settings.home)
        assert at_a.scan("tool.exe", tool)[0].verdict == pb.OUTCOME_BENIGN
        assert at_c.scan("tool.exe", tool)[0].verdict == pb.OUTCOME_RANSOMWARE

        drop(b, "benign", similar)
        second = release(bare_federation, sites, start_from=first)
        (finding,) = at_c.scan("tool.exe", tool)
    assert (finding.verdict, finding.model_version) == (pb.OUTCOME_BENIGN, second)
    assert "corrected" not in finding.flags


def test_a_family_that_one_site_has_is_named_by_the_others(bare_federation, sites):
    a, b, c = sites
    first = release(bare_federation, sites, rounds=5)
    habits = {
        "machine": ARM64,
        "header_offset": 0x148,
        "linker": (3, 7),
        "system": (6, 3),
        "extra_sections": 6,
    }
    drop(a, "Newcomer", builds(24, 1, **habits))
    classes = Classes.listed([name] for name in (*synthetic.FAMILIES, "newcomer"))
    unseen = [("", content) for content in builds(10, 2, **habits)]
    with client_of(b) as at_b, client_of(c) as at_c:
        assert "newcomer" not in [finding.family for finding in at_b.scan_many(unseen)]
        release(bare_federation, sites, start_from=first, classes=classes)
        for client in (at_b, at_c):
            assert [finding.family for finding in client.scan_many(unseen)].count("newcomer") >= 9
