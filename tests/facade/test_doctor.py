import pytest

from arc import Arc
from arc.sandbox import Leak


@pytest.fixture(autouse=True)
def _no_sandboxes_of_this_machine(tmp_path, monkeypatch):
    """The doctor lists the leaks of every backend, and these tests would remove them."""
    monkeypatch.setattr("arc.sandbox._bubblewrap.backend.default_home", lambda: tmp_path / "boxes")
    monkeypatch.delenv("E2B_API_KEY", raising=False)


class Leaky:
    name = "leaky"

    def __init__(self):
        self.left = [Leak("box-1", "from a dead process")]

    async def problem(self):
        return None

    async def describe(self):
        return ""

    async def start(self, spec):
        raise AssertionError("a check must not start a sandbox")

    async def leaks(self):
        return list(self.left)

    async def remove(self, leak):
        self.left.remove(leak)


def statuses(checks):
    return {check.name: check.status for check in checks}


async def test_the_doctor_checks_each_model_and_the_store(make_arc):
    arc = make_arc(model_map={"fast": "no-such-1", "strong": "claude-unpriced-1"})

    found = statuses(await arc.doctor())

    assert [found[f"model {tier}"] for tier in ("fast", "medium", "strong")] == [
        "failed",
        "ok",
        "warning",
    ]
    assert found["key"] == found["store"] == found["sandbox"] == "ok"


async def test_the_doctor_reports_a_missing_key_and_a_broken_store(workspace, monkeypatch):
    monkeypatch.setenv("HOME", str(workspace))
    (workspace / "file").write_text("not a folder")

    async with Arc(workspace=workspace, store="file") as arc:
        found = statuses(await arc.doctor())

    assert found["key"] == found["store"] == "failed"


async def test_leaked_sandboxes_are_listed_and_removed_only_when_asked(make_arc):
    backend = Leaky()
    arc = make_arc(sandbox=backend)

    assert [leak for check in await arc.doctor() for leak in check.leaks] == ["box-1"]
    assert backend.left

    assert statuses(await arc.doctor(remove_leaks=True))["leaky"] == "ok"
    assert backend.left == []
