"""The collector's choice of files, its manifest, and how it goes on after a failure. All offline."""

import re
from pathlib import Path

import pytest

from baseline import collect
from fedra.testbed.synthetic_pe import Blueprint, build


def exe(serial: bytes = b"") -> bytes:
    return build(Blueprint(serial=serial))


def dll(serial: bytes = b"") -> bytes:
    return build(Blueprint(characteristics=0x2102, serial=serial))


def write(folder: Path, files: dict[str, bytes]) -> Path:
    for name, content in files.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_bytes(content)
    return folder


def test_distinct_programs_are_chosen_by_content_with_exes_first(tmp_path: Path) -> None:
    outside = write(tmp_path / "outside", {"other.exe": exe(b"outside")})
    files = {
        "a.pyd": dll(),
        "bin/stub": exe(),
        "copy/stub": exe(),
        "de/a.resources.dll": dll(b"de"),
        "dos.exe": b"MZ" + bytes(600),
        "cut.exe": exe()[:0x88],
        "empty.exe": b"",
    }
    package = write(tmp_path / "package", files)
    (package / "link.exe").symlink_to(outside / "other.exe")
    assert [program.path.name for program in collect.choose(package)] == ["stub", "a.pyd"]


@pytest.mark.parametrize(
    ("cap", "value", "kinds"),
    [
        ("MAX_FILES", 3, [False, False, True]),
        ("MAX_DLLS", 2, [False, False, True, True]),
        ("MAX_BYTES", 2 * len(exe()), [False, False]),
        ("MAX_FILE_BYTES", len(exe()) - 1, []),
    ],
)
def test_caps(
    tmp_path: Path, monkeypatch: pytest.MonkeyPatch, cap: str, value: int, kinds: list[bool]
) -> None:
    write(tmp_path, {"a": dll(b"a"), "b": dll(b"b"), "c": dll(b"c"), "d": exe(b"d"), "e": exe(b"e")})
    monkeypatch.setattr(collect, cap, value)
    assert [program.is_dll for program in collect.choose(tmp_path)] == kinds


def test_a_failed_package_is_named_and_is_the_only_one_retried(
    tmp_path: Path, monkeypatch: pytest.MonkeyPatch, capsys: pytest.CaptureFixture[str]
) -> None:
    manifest, corpus = tmp_path / "packages.tsv", tmp_path / "corpus"
    manifest.write_text(
        "project\tsource\tname\tversion\tplatform\none\tnpm\t@one/cli\t1.0\tany\ntwo\tnpm\ttwo\t2.0\tany\n"
    )
    served = {"@one/cli": exe()}

    def download(package: collect.Package, work: Path) -> Path:
        if package.name not in served:
            raise OSError("not served")
        return write(work / "files", {"tool.exe": served.pop(package.name)})

    monkeypatch.setattr(collect, "download", download)
    assert collect.main([str(corpus), "--manifest", str(manifest)]) == 1
    assert "npm-two-2.0-any" in capsys.readouterr().err
    assert [path.name for path in corpus.glob("*/*")] == ["npm-one-cli-1.0-any"]

    served["two"] = exe(b"two")
    assert collect.main([str(corpus), "--manifest", str(manifest)]) == 0
    assert len(list(corpus.glob("*/*/*-tool.exe"))) == 2
    assert sorted(tmp_path.iterdir()) == [corpus, manifest]


def test_the_manifest_pins_each_package_and_gives_it_one_project() -> None:
    packages = collect.read_manifest(collect.MANIFEST)
    assert len({package.folder for package in packages}) == len(packages)
    projects: dict[tuple[str, str], str] = {}
    for package in packages:
        assert package.source in {"pypi", "npm", "debian", "conda-forge"}
        assert re.fullmatch(r"[a-z0-9][a-z0-9.+-]*", package.project)
        assert re.fullmatch(r"\d[\w.:~+=-]*", package.version)
        assert projects.setdefault((package.source, package.name), package.project) == package.project
