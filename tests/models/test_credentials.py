import subprocess
import sys

import anthropic
import pytest

from arc._core.errors import ConfigError, ModelError
from arc._core.settings import Settings
from arc._models.gateway import Gateway


@pytest.mark.parametrize("blank", ["", " \n"])
def test_a_missing_key_says_how_to_set_one(monkeypatch, blank):
    monkeypatch.setenv("ANTHROPIC_API_KEY", blank)
    with pytest.raises(ConfigError, match=r"export ANTHROPIC_API_KEY.*arc demo"):
        Gateway(Settings()).check_credentials()


async def test_a_key_set_after_a_failed_request_is_picked_up(server, connect, monkeypatch):
    caller = connect(api_key=None)
    with pytest.raises(ModelError, match="arc demo"):
        await caller.ask()
    monkeypatch.setenv("ANTHROPIC_API_KEY", " pasted-key\r\n")
    await caller.ask()
    assert server.requests[0].headers["authorization"] == "Bearer pasted-key"


async def test_the_sdks_own_variables_are_honoured(server, connect, monkeypatch):
    monkeypatch.setenv("ANTHROPIC_AUTH_TOKEN", "made-up-token")
    monkeypatch.setenv("ANTHROPIC_BASE_URL", server.url)
    await connect(api_key=None, base_url=None).ask()
    assert server.requests[0].headers["authorization"] == "Bearer made-up-token"


async def test_a_profile_is_left_for_the_sdk_to_judge(connect, monkeypatch):
    monkeypatch.setenv("ANTHROPIC_PROFILE", "absent")
    caller = connect(api_key=None)
    caller.gateway.check_credentials()
    with pytest.raises(ModelError, match="absent"):
        await caller.ask()


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"api_key": "“quoted”"}, "copy it again"),
        ({"api_key": "k", "base_url": "no-scheme"}, "http://"),
        ({"client": "text"}, "AsyncAnthropic"),
    ],
)
def test_settings_that_cannot_connect_are_refused(settings, message):
    with pytest.raises(ConfigError, match=message):
        Gateway(Settings(**settings)).check_credentials()


def test_a_sync_client_is_refused(server):
    with (
        anthropic.Anthropic(api_key="k", base_url=server.url) as client,
        pytest.raises(ConfigError, match="not Anthropic"),
    ):
        Gateway(Settings(client=client)).check_credentials()


def test_startup_does_not_import_the_sdk():
    program = (
        "import sys; from arc._core.settings import Settings;"
        "from arc._models.gateway import Gateway;"
        "Gateway(Settings(api_key='k')).check_credentials(); print('anthropic' in sys.modules)"
    )
    assert subprocess.check_output([sys.executable, "-c", program], text=True) == "False\n"
