from pathlib import Path

import pytest

from arc._core.errors import ConfigError
from arc.stores import MemoryStore
from arc.stores._open import open_store


def test_a_folder_is_relative_to_the_workspace_and_is_not_created_yet(tmp_path, monkeypatch):
    monkeypatch.setenv("HOME", str(tmp_path / "home"))
    assert open_store(".arc", tmp_path).folder == tmp_path / ".arc"
    assert open_store(Path("a/b"), tmp_path).folder == tmp_path / "a/b"
    assert open_store(tmp_path / "own", "elsewhere").folder == tmp_path / "own"
    assert open_store("~/arc", tmp_path).folder == tmp_path / "home/arc"
    assert not any(tmp_path.iterdir())


@pytest.mark.parametrize("setting", ["memory://", " MEMORY:// ", Path("memory://")])
def test_the_memory_url_gives_a_memory_store(setting):
    assert isinstance(open_store(setting, "."), MemoryStore)


def test_a_store_object_is_used_as_it_is(store):
    assert open_store(store, ".") is store


@pytest.mark.parametrize(
    "setting",
    [
        "postgres://me:hunter2@db/arc",
        Path("postgres://me:hunter2@db/arc"),
        "me:hunter2@db://arc",
        "memory://hunter2",
        {"password": "hunter2"},
        MemoryStore,
        None,
        "",
        ":memory:",
        "~no-such-user/arc",
    ],
)
def test_anything_else_is_refused_without_repeating_a_password(setting):
    with pytest.raises(ConfigError, match="store setting") as refusal:
        open_store(setting, ".")
    assert "hunter2" not in str(refusal.value)
