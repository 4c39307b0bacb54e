import runpy
import tomllib
from pathlib import Path

import pytest

from arc import Flow


@pytest.fixture
def flow():
    return lambda text: Flow(**tomllib.loads(text))


@pytest.fixture
def dying():
    return runpy.run_path(Path(__file__).parents[1] / "durability/conftest.py")["DyingStore"]
