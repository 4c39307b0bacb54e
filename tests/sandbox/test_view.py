import os
import time
from pathlib import Path

import pytest

from arc._tools.local.workspace import Workspace
from arc.sandbox._view import WorkspaceView


def view_of(root, output_dir="outputs", store="state"):
    return WorkspaceView(Workspace(root, Path(output_dir), Path(store)))


def put(root, *names):
    for name in names:
        (root / name).parent.mkdir(parents=True, exist_ok=True)
        (root / name).write_text(name)


def shown(view):
    return sorted(path for path, _, _ in view.files())


def hidden(view):
    walks = (*view._walk(view.root, ""), *view._walk(view.output_dir, "outputs/"))
    return [Path(folder, name) for _, folder, listing in walks for name in listing.hidden]


@pytest.mark.parametrize("folder", ["", "deep/down/", "outputs/"])
@pytest.mark.parametrize(
    "secret",
    [
        *(".env", ".ENV", ".env.local", "prod.env", "arc.toml", "server.pem", "id_ed25519"),
        *("credentials.json", ".netrc", ".git/config", ".aws/config", "py/pyvenv.cfg"),
    ],
)
def test_secrets_are_hidden_at_any_depth(workspace, folder, secret):
    put(workspace, folder + secret, "data.csv")
    view = view_of(workspace)
    assert shown(view) == ["data.csv"]
    assert view.host_path(folder + secret) is None
    assert hidden(view) == [workspace / folder / secret.split("/")[0]]


def test_files_that_only_resemble_secrets_are_shown(workspace):
    names = [".env.example", "credentials.csv", "env/prices.csv", "id_list.csv", "keys.txt"]
    put(workspace, *names, "state/arc.db")
    assert shown(view_of(workspace)) == names


def test_a_store_in_the_workspace_itself_hides_only_its_own_files(workspace):
    put(workspace, "arc.db", "arc.db-wal", "data.csv")
    assert shown(view_of(workspace, store=".")) == ["data.csv"]


def test_the_output_folder_appears_as_outputs_wherever_it_is(workspace, tmp_path):
    put(tmp_path, "elsewhere/chart.png", "workspace/outputs/unrelated.txt")
    view = view_of(workspace, tmp_path / "elsewhere")
    [(path, host, status)] = view.files()
    assert (path, host) == ("outputs/chart.png", tmp_path / "elsewhere/chart.png")
    assert status.st_size == host.stat().st_size
    assert view.host_path("outputs/new.txt") == tmp_path / "elsewhere/new.txt"


def test_a_link_is_shown_only_if_its_target_is(workspace, tmp_path):
    put(tmp_path, "outside.txt", "workspace/.env", "workspace/data.csv")
    links = {"out": "../outside.txt", "secret": ".env", "alias": "data.csv", "loop": "loop"}
    for name, target in links.items():
        (workspace / name).symlink_to(target)
    os.mkfifo(workspace / "pipe")
    view = view_of(workspace)
    assert shown(view) == ["alias", "data.csv"]
    for path in ("out", "secret", "../outside.txt", str(tmp_path / "outside.txt")):
        assert view.host_path(path) is None


def test_remembered_folders_still_show_every_change(workspace):
    put(workspace, "a/b/old.csv", "a/kept.csv")
    time.sleep(0.05)
    view = view_of(workspace)
    assert shown(view) == ["a/b/old.csv", "a/kept.csv"]
    (workspace / "a/b/old.csv").unlink()
    (workspace / "a/kept.csv").write_text("1")
    put(workspace, "a/b/.env")
    assert [(path, status.st_size) for path, _, status in view.files()] == [("a/kept.csv", 1)]
    assert hidden(view) == [workspace / "a/b/.env"]
