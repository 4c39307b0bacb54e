import subprocess
import sys

import pytest

from arc import Arc, ConfigError


def test_keywords_beat_variables_which_beat_the_file(workspace, monkeypatch):
    (workspace / "arc.toml").write_text("max_turns = 1\nmax_tokens = 1\nmax_concurrency = 1\n")
    monkeypatch.setenv("ARC_MAX_TOKENS", "2")
    monkeypatch.setenv("ARC_MAX_CONCURRENCY", "2")

    settings = Arc(workspace=workspace, max_concurrency=3).settings

    assert (settings.max_turns, settings.max_tokens, settings.max_concurrency) == (1, 2, 3)


def test_an_unknown_key_suggests_the_nearest_wherever_it_is(workspace, monkeypatch):
    with pytest.raises(ConfigError, match="Did you mean 'max_turns'"):
        Arc(workspace=workspace, max_turn=3)
    (workspace / "arc.toml").write_text("\ufeffmax_turn = 3\r\n")
    with pytest.raises(ConfigError, match=r"arc\.toml.*Did you mean 'max_turns'"):
        Arc(workspace=workspace)
    monkeypatch.setenv("ARC_MAX_TURN", "3")
    with pytest.raises(ConfigError, match="Did you mean ARC_MAX_TURNS"):
        Arc(workspace=workspace)


@pytest.mark.parametrize(
    "settings",
    [{"max_concurrency": 0}, {"compressor": "zip"}, {"secrets": ["ab"]}, {"workspace": "nowhere"}],
)
def test_a_wrong_value_names_its_setting(settings):
    with pytest.raises(ConfigError, match=next(iter(settings))):
        Arc(**settings)


def test_importing_arc_loads_nothing_heavy():
    check = "import sys, arc; print({'pydantic', 'anthropic', 'langgraph'} & set(sys.modules))"

    assert subprocess.check_output([sys.executable, "-c", check], text=True) == "set()\n"
