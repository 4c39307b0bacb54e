import functools
import os
import shutil
import subprocess
import tempfile

import pytest

from . import e2b_stand_in

_stand_in_problem = functools.cache(e2b_stand_in.problem)


def _require(problem):
    if problem:
        (pytest.fail if os.environ.get("CI") else pytest.skip)(problem)


@pytest.fixture
def e2b_service(monkeypatch):
    """The stand-in for E2B, with the SDK's variables pointing at it."""
    _require(_stand_in_problem())
    for name in [name for name in os.environ if name.startswith("E2B_")]:
        monkeypatch.delenv(name)
    with e2b_stand_in.E2BStandIn() as service:
        for name, value in service.environment.items():
            monkeypatch.setenv(name, value)
        yield service


@pytest.fixture
def _temporary_folder(tmp_path_factory, monkeypatch):
    """Where bubblewrap keeps this test's sandboxes, apart from any other's."""
    folder = tmp_path_factory.mktemp("sandboxes")
    monkeypatch.setenv("TMPDIR", str(folder))
    monkeypatch.setattr(tempfile, "tempdir", str(folder))
    return folder


@pytest.fixture(params=["bubblewrap", "e2b"])
def backend(request):
    if request.param == "e2b":
        from arc.sandbox._e2b.backend import E2B

        request.getfixturevalue("e2b_service")
        return E2B()
    from arc.sandbox._bubblewrap.backend import Bubblewrap

    _require(_stand_in_problem())
    request.getfixturevalue("_temporary_folder")
    return Bubblewrap()


@pytest.fixture
def live_sandboxes(backend, request):
    """A function that counts the current backend's sandboxes."""
    if backend.name == "e2b":
        service = request.getfixturevalue("e2b_service")
        return lambda: len(service.running)
    folder = request.getfixturevalue("_temporary_folder")
    return lambda: len(_bubblewrap_folders(folder))


@pytest.fixture
def expire(backend, request):
    """A function that makes the current backend's running sandboxes disappear."""
    if backend.name == "e2b":
        return request.getfixturevalue("e2b_service").expire
    folder = request.getfixturevalue("_temporary_folder")

    def remove_all():
        for each in _bubblewrap_folders(folder):
            subprocess.run(["chmod", "-R", "u+rwX", each], check=True)
            shutil.rmtree(each)

    return remove_all


def _bubblewrap_folders(temporary):
    return [each for each in temporary.glob("arc-sandboxes-*/*") if each.is_dir()]
