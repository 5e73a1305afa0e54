import pytest
from hypothesis import given
from hypothesis import strategies as st

from fedra.errors import SettingsError
from fedra.runtime.settings import write_settings
from fedra.site.settings import SiteSettings


def test_the_environment_wins_over_the_file_and_paths_start_at_home(tmp_path, monkeypatch):
    (tmp_path / "fedra.toml").write_text(
        'extractor = "a:1"\nkeys = "k"\n[limits]\nmax_epochs = 3\nmin_samples = 4'
    )
    monkeypatch.setenv("FEDRA_EXTRACTOR", "b:2")
    monkeypatch.setenv("FEDRA_LIMITS__MIN_SAMPLES", "5")
    settings = SiteSettings.load(tmp_path)
    assert (settings.extractor, settings.keys) == ("b:2", tmp_path / "k")
    assert (settings.limits.max_epochs, settings.limits.min_samples) == (3, 5)


def test_a_file_as_notepad_saves_it_reads_the_same(tmp_path):
    (tmp_path / "fedra.toml").write_bytes(
        b"\xef\xbb\xbfScan_Only = true\r\n\r\n[Limits]\r\nMAX_EPOCHS = 3\r\n"
    )
    settings = SiteSettings.load(tmp_path)
    assert (settings.scan_only, settings.limits.max_epochs) == (True, 3)


@pytest.mark.parametrize(
    ("text", "named"),
    [
        ('listen = "7003"', "listen: must be HOST:PORT"),
        ("scan_onyl = true", "scan_onyl"),
        ("limits.max_epochs = -1", "limits.max_epochs"),
        ("listen = ", "not TOML"),
        ("_env_file = 'x'", "_env_file"),
        ('proxy = "socks://user:hunter2@proxy"', "proxy"),
    ],
)
def test_a_bad_setting_is_named_without_its_value(tmp_path, text, named):
    (tmp_path / "fedra.toml").write_text(text)
    with pytest.raises(SettingsError, match=named) as caught:
        SiteSettings.load(tmp_path)
    assert "hunter2" not in str(caught.value)


@given(names=st.lists(st.text()))
def test_any_text_survives_being_written(tmp_path_factory, names):
    home = tmp_path_factory.getbasetemp() / "written"
    write_settings(home, {"ignore_columns": names})
    assert SiteSettings.load(home).ignore_columns == names


@pytest.mark.parametrize("variable", ["FEDRA_WITHOLD_FAMILIES", "FEDRA_LIMITS_MIN_SAMPLES"])
def test_a_misspelt_variable_is_refused_and_a_foreign_one_is_not(tmp_path, monkeypatch, variable):
    for foreign in ("FEDRA_AGGREGATOR_PORT", "FEDRA_EXTRACTOR_SERVICE_HOST", "FEDRA_RULE"):
        monkeypatch.setenv(foreign, "1")
    SiteSettings.load(tmp_path)
    monkeypatch.setenv(variable, "1")
    with pytest.raises(SettingsError, match=f"{variable} is no setting: did you mean"):
        SiteSettings.load(tmp_path)


def test_changing_a_setting_keeps_the_comments_and_the_spelling_of_the_others(tmp_path):
    written = "# agreed with the CISO\nScan_Only = false # for now\n\n[limits]\nmin_samples = 100 # ours\n"
    (tmp_path / "Fedra.toml").write_text(written)
    write_settings(tmp_path, {"scan_only": True, "proxy": "http://proxy:3128"})
    assert [path.name for path in tmp_path.iterdir()] == ["Fedra.toml"]
    text = (tmp_path / "Fedra.toml").read_text()
    assert all(
        part in text for part in ("# agreed with the CISO", "Scan_Only = true # for now", "100 # ours")
    )
    settings = SiteSettings.load(tmp_path)
    assert (settings.scan_only, settings.proxy, settings.limits.min_samples) == (
        True,
        "http://proxy:3128",
        100,
    )


@pytest.mark.parametrize(
    ("names", "cause"), [(["fedra.toml", "FEDRA.toml"], "both"), (["fedra.toml.txt"], "name it")]
)
def test_a_settings_file_that_would_be_passed_over_is_refused(tmp_path, names, cause):
    for name in names:
        (tmp_path / name).write_text("scan_only = true")
    with pytest.raises(SettingsError, match=cause):
        SiteSettings.load(tmp_path)
