import hashlib
import os

import pytest

from arc._core.errors import ToolError
from arc._tools.local.listing import FileTree, with_details
from arc._tools.local.workspace import Workspace


@pytest.fixture
def workspace(root):
    return Workspace(root, root / "outputs", root / "state")


def create(root, *names):
    for name in names:
        (root / name).parent.mkdir(parents=True, exist_ok=True)
        (root / name).write_text("x")


def listing(workspace, size):
    return with_details(FileTree.of(workspace).lines(size, {}), {}, size)


def walked(workspace):
    return [workspace.relative(entry.path) for entry in workspace.walk()]


@pytest.mark.parametrize(
    "path",
    ["../other", "../work2/a", "out/other", "loop/../out/other", "state/a", "STATE/a", "a\0b"],
)
def test_paths_outside_the_workspace_or_in_the_store_are_refused(root, workspace, path):
    (root / "out").symlink_to(root.parent)
    (root / "loop").symlink_to("loop")
    with pytest.raises(ToolError):
        workspace.resolve(path)


@pytest.mark.parametrize(
    "path",
    ["arc.toml", "sub/ARC.Toml", ".git", "a/.GIT/hooks/x", "alias", "hooks/x", "real.toml"],
)
def test_settings_and_git_can_be_read_but_not_written(root, workspace, path):
    (root / "arc.toml").symlink_to("real.toml")
    (root / "alias").symlink_to("sub/arc.toml")
    (root / "hooks").symlink_to(".git/hooks")
    assert workspace.resolve(path).is_relative_to(root)
    with pytest.raises(ToolError, match="protected"):
        workspace.resolve(path, write=True)


def test_an_output_folder_outside_the_root_is_usable_under_its_absolute_name(root):
    report = root.parent / "deliver" / "report.md"
    workspace = Workspace(root, report.parent, None)
    assert workspace.relative(workspace.resolve(report, write=True)) == str(report)


def test_a_store_in_the_root_hides_only_its_own_files(root):
    create(root, "arc.db", "arc.db-wal", "sales.csv")
    assert walked(Workspace(root, root / "outputs", root)) == ["sales.csv"]


def test_walking_skips_machinery_and_escapes_but_not_ignored_data(root, workspace):
    create(root, "data/b.csv", "a.txt", ".git/config", "state/arc.db", "x/__pycache__/a.pyc")
    create(root, "myenv/pyvenv.cfg", "myenv/lib/a.py", "../outside.txt")
    (root / ".gitignore").write_text("data/")
    for name, target in {"escape": "../outside.txt", "loop": ".", "link": "a.txt"}.items():
        (root / name).symlink_to(target)
    os.mkfifo(root / "pipe")
    assert walked(workspace) == [".gitignore", "a.txt", "link", "data/b.csv"]


def test_odd_names_are_shown_escaped_and_resolve_again(root, workspace):
    try:
        create(root, os.fsdecode(b"caf\xe9\n.txt"))
    except OSError:
        pytest.skip("this file system only takes valid UTF-8 names")
    assert listing(workspace, 100) == r"caf\xe9\x0a.txt (1 B)"
    artifact = workspace.describe(r"caf\xe9\x0a.txt")
    assert (artifact.size, artifact.sha256) == (1, hashlib.sha256(b"x").hexdigest())


def test_only_usable_regular_files_are_described(root, workspace):
    create(root, "folder/a", "../outside")
    assert [workspace.describe(p) for p in ("folder", "missing", "../outside")] == [None] * 3


def test_the_listing_is_shallow_first_and_summarises_crowds(root, workspace):
    create(root, "z.csv", "logs/notes.md", *(f"logs/{n:04}.log" for n in range(1200)))
    assert listing(workspace, 2000).splitlines() == [
        "z.csv (1 B)",
        "logs/*.log (1,200 files: 0000.log, 0001.log, 0002.log, ...)",
        "logs/notes.md (1 B)",
    ]


def test_the_listing_fits_any_size_and_says_when_it_is_cut(root, workspace):
    create(root, *(f"folder{n}/file.txt" for n in range(50)))
    assert all(len(listing(workspace, size)) <= size for size in range(0, 1500, 37))
    assert "more not shown" in listing(workspace, 200)
