import pytest

from arc._core.errors import ConfigError
from arc._core.models import ModelChoice
from arc._core.settings import Settings
from arc._models.gateway import Gateway

FREE = {"input": 0, "output": 0}


@pytest.mark.parametrize(
    ("name", "tier", "model"),
    [
        ("fast", "fast", "claude-haiku-5-5"),
        (" Medium ", "medium", "claude-opus-5-5"),
        ("STRONG", "strong", "claude-opus-5-5"),
        ("review", "review", "house"),
        ("house", "house", "house"),
        ("priced", "priced", "priced"),
        ("anthropic:other", "other", "other"),
        ("claude-next", "claude-next", "claude-next"),
        ("us.anthropic.claude:0", "us.anthropic.claude:0", "us.anthropic.claude:0"),
    ],
)
def test_tiers_overrides_and_ids_resolve(name, tier, model):
    model_map = {"medium": "strong", "Strong": "claude-opus-5-5", "review": "anthropic:house"}
    gateway = Gateway(Settings(model_map=model_map, prices={"priced": FREE}))
    assert gateway.resolve(name) == ModelChoice(tier, model)
    assert list(gateway.tiers) == ["fast", "medium", "strong", "review"]


@pytest.mark.parametrize("name", ["hiaku", "", "anthropic:", "the best 1", "a-\x1b[0m"])
def test_an_unknown_name_lists_the_tiers(name):
    with pytest.raises(ConfigError, match="fast, medium, strong"):
        Gateway(Settings()).resolve(name)


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"model": "hiaku"}, "setting model.*fast, medium, strong"),
        ({"thread_model": "meduim"}, "thread_model.*Did you mean 'medium'"),
        ({"model_map": {"fast": "hiaku"}}, "model_map.fast.*fast, medium, strong"),
        ({"model_map": {"a": "b", "b": "a"}}, "model_map.a"),
        ({"model_map": {"fast": "a-1", "FAST": "a-2"}}, "name of its own"),
        ({"prices": {"fast": FREE}}, "claude-haiku-5-5"),
    ],
)
def test_a_wrong_model_setting_fails_at_startup(settings, message):
    with pytest.raises(ConfigError, match=message):
        Gateway(Settings(**settings))
