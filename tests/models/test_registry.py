import anthropic
import pytest

from arc import Arc, ConfigError
from arc._core.settings import Settings
from arc._models.gateway import Gateway
from arc.testing import Fault, Reply, call


@pytest.fixture
def local(server):
    return {"local": {"type": "openai", "base_url": f"{server.url}/v1"}}


@pytest.mark.parametrize(
    ("name", "model"),
    [
        ("Ollama: qwen3:8b", "ollama:qwen3:8b"),
        ("anthropic:claude-x", "claude-x"),
        ("anthropic:qwen3:8b", "anthropic:qwen3:8b"),
        ("us.anthropic.claude-x-v1:0",) * 2,
        ("arn:aws:bedrock:us-east-1:1:application-inference-profile/a",) * 2,
        ("claude-x@20260101",) * 2,
    ],
)
def test_a_name_has_one_spelling_which_resolves_to_itself(name, model):
    gateway = Gateway(Settings())
    assert gateway.resolve(name).model == gateway.resolve(model).model == model


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"model": "olama:qwen3"}, "Unknown provider 'olama'.*Did you mean"),
        ({"model": "ollama:"}, "Unknown model"),
        ({"providers": {"x": {}}}, "providers.x must be a table whose type"),
        ({"providers": {"x": "openai"}}, "providers.x must be"),
        ({"providers": {"x": {"type": "openai", "url": "u"}}}, "providers.x.url"),
        ({"providers": {"anthropic": {"api": "responses"}}}, "api applies only"),
        ({"providers": {"a.b": {"type": "openai"}}}, "cannot name a provider"),
        ({"models": {"fast": {"effort": "low"}}}, "write 'claude-haiku-5-5'"),
        ({"models": {"qwen3:8b": {"context": 8000}}}, "Unknown provider 'qwen3'"),
        ({"prompts": {"threads": ""}}, "prompts.threads"),
    ],
)
def test_wrong_settings_are_refused_at_startup(workspace, settings, message):
    with pytest.raises(ConfigError, match=message):
        Arc(workspace=workspace, **settings)


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"model": "openai:gpt"}, "export OPENAI_API_KEY"),
        ({"api_key": "k", "model_map": {"fast": ["medium", "openai:gpt"]}}, "OPENAI_API_KEY"),
        ({"model": "ollama:a", "thread_model": "claude-x"}, "export ANTHROPIC_API_KEY"),
        ({"model": "ollama:a", "providers": {"ollama": {"api_key_env": "MINE"}}}, "export MINE="),
        ({"model": "ollama:a", "providers": {"ollama": {"base_url": "host"}}}, "ollama.base_url"),
    ],
)
def test_each_provider_that_can_be_reached_must_have_its_credentials(settings, message):
    with pytest.raises(ConfigError, match=message):
        Gateway(Settings(**settings)).check_credentials()


def test_naming_another_providers_model_moves_the_unset_tiers_there():
    gateway = Gateway(Settings(model="ollama:big", model_map={"fast": "ollama:small"}))
    gateway.check_credentials()
    assert gateway.tiers == {"fast": "ollama:small", "medium": "ollama:big", "strong": "ollama:big"}


async def test_a_local_server_needs_no_key_to_run_compact_consolidate_or_be_examined(
    make_arc, server, local, workspace
):
    (workspace / "long.txt").write_text("many words here\n" * 700)
    reads = iter(range(1, 4))

    def script(request):
        if request.is_orchestrator:
            return "done" if request.step else call("Thread", action="read")
        if request.tools:
            return call("Read", path="long.txt", offset=n) if (n := next(reads, 0)) else "read it"
        return "{}" if "output_config" in request.body else "notes"

    settings = {"api_key": None, "base_url": None, "providers": local, "policy": "auto"}
    arc = make_arc(script, model="local:m", models={"local:m": {"context": 16_000}}, **settings)
    assert (await arc.run("go")).text == "done"
    assert "failed" not in {check.status for check in await arc.doctor()}
    await arc.close()
    assert server.requests_for("Write the notes.")
    assert any("output_config" in request.body for request in server.requests)
    assert {request.model for request in server.requests} == {"m"}
    assert max(request.body["max_tokens"] for request in server.requests) == 8_000


async def test_a_fallback_crosses_providers_with_each_models_own_limits(connect, server, local):
    server.script = lambda request: Fault.status(404) if request.model == "m" else "done"
    traits = {"local:m": {"max_output": 70}, "claude-x": {"effort": "high"}}
    caller = connect(providers=local, model_map={"medium": ["local:m", "claude-x"]}, models=traits)
    assert (await caller.ask()).model == "claude-x"
    assert [request.body["max_tokens"] for request in server.requests] == [70, 1000]
    assert server.requests[1].body["output_config"] == {"effort": "high"}


async def test_a_models_own_output_limit_is_not_blamed_on_the_budget(make_arc, local):
    script = {"": [Reply("cut", stop_reason="max_tokens"), "done"]}
    traits, prices = {"local:m": {"max_output": 70}}, {"local:m": {"input": 1, "output": 1000}}
    arc = make_arc(script, providers=local, model="local:m", models=traits, prices=prices)
    assert (await arc.run("go", budget_usd=0.2)).status == "completed"


@pytest.mark.parametrize(("kind", "path"), [("openai", "/v1"), ("anthropic", "")])
async def test_a_server_of_ones_own_gets_no_other_providers_credentials(
    connect, server, monkeypatch, kind, path
):
    for vendor in ("OPENAI", "ANTHROPIC"):
        for name in ("API_KEY", "AUTH_TOKEN", "ADMIN_KEY", "ORG_ID", "PROJECT_ID"):
            monkeypatch.setenv(f"{vendor}_{name}", "ambient")
        monkeypatch.setenv(f"{vendor}_CUSTOM_HEADERS", "X-Gate: ambient\nAuthorization: ambient")
    providers = {"own": {"type": kind, "base_url": server.url + path}}
    await connect(providers=providers, api_key="ambient").ask(model="own:claude-x")
    assert "ambient" not in str(dict(server.requests[0].headers))


async def test_keys_are_masked_and_kept_from_commands(make_arc, server, local, monkeypatch):
    monkeypatch.setenv("DOOR", "opensesame")
    local["local"]["api_key_env"] = "DOOR"
    local["spare"] = {"type": "anthropic", "api_key": "secondsesame"}
    script = {
        "go": [call("Thread", action="look"), "done"],
        "look": [call("Bash", command='echo "[$DOOR]" open""sesame second""sesame'), "ok"],
    }
    await make_arc(script, providers=local, model="local:m").run("go")
    [output] = server.requests_for("look")[-1].results
    assert "[]" in output
    assert output.count("[masked secret") == 2
    assert server.requests[0].headers["authorization"] == "Bearer opensesame"


@pytest.mark.parametrize(
    ("settings", "offered"),
    [
        ({"thread_model": "local:m"}, True),
        ({"model": "local:m"}, False),
        ({"model": "local:m", "web_search": lambda query: "found"}, True),
    ],
)
async def test_web_search_is_offered_only_where_it_can_work(
    make_arc, server, local, settings, offered
):
    script = {"go": [call("Thread", action="look"), "done"], "look": ["ok"]}
    await make_arc(script, providers=local, **settings).run("go")
    assert ("WebSearch" in server.requests_for("look")[0].tools) == offered


async def test_a_cloud_client_is_offered_no_search(server):
    place = {"project_id": "p", "region": "us-east5", "base_url": server.url}
    async with anthropic.AsyncAnthropicVertex(access_token="made-up", **place) as client:
        assert not Gateway(Settings(client=client)).can_search("fast")


async def test_prompts_replace_the_built_in_ones(make_arc, server):
    script = {"go": [call("Thread", action="look"), "done"], "look": ["ok"]}
    await make_arc(script, prompts={"orchestrator": "Plan.", "thread": "Do."}, skills=[]).run("go")
    assert [request.system for request in server.requests] == ["Plan.", "Do.", "Plan."]


async def test_the_provider_in_the_manual_runs_a_task(make_arc, request):
    manual = (request.config.rootpath / "docs" / "models.md").read_text()
    names = {}
    exec(manual.split("## Your own provider")[1].split("```")[1].removeprefix("python"), names)
    result = await make_arc(providers={"echo": names["Echo"]()}, model="echo:any").run("hello")
    assert (result.text, list(result.usage.by_model)) == ("hello", ["echo:any"])
