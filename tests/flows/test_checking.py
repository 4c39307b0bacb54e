import random
import subprocess

import pytest
from typer.testing import CliRunner

from arc import ConfigError
from arc._cli import app
from arc._flows.templates import render_command, unquotable

VALID = '''\
[regions.style]
required = true

[stages.draft]
thread = """
Write [a] "report" # on
{prompt}"""
model = "fast"
tools = [
    "Read",
    "Write",
]
skill = "writing-reports"
regions = ["style"]
output = { words = "integer" }

[stages.count]
tool = "Bash"
arguments.command = "echo {draft.words} {meta.who}"

[stages.approve]
ask = "Fine?"
options = ["yes", "no"]

[[stages.approve.next]]
when = "approve.answer"
equals = "no"
to = "draft"

[[stages.approve.next]]
to = "end"
'''


@pytest.fixture
def path(workspace):
    (workspace / "f.toml").write_text(VALID)
    return workspace / "f.toml"


@pytest.mark.parametrize(
    ("old", "new", "line", "words"),
    [
        ("model =", "modle =", 8, "Unknown key 'modle'. Did you mean 'model'?"),
        ("required", "requird", 2, "Did you mean 'required'?"),
        ("equals", "equal", 27, "Did you mean 'equals'?"),
        ('"fast"', '"fsat"', 8, "Did you mean 'fast'?"),
        ('"Write",', '"write",', 11, "Unknown tool 'write'. Did you mean 'Write'?"),
        ('"Bash"', '"Bsh"', 18, "Did you mean 'Bash'?"),
        ("arguments.command", "arguments.comand", 19, "Did you mean 'command'?"),
        ("writing-reports", "writing-report", 13, "Did you mean 'writing-reports'?"),
        ('["style"]', '["styl"]', 14, "Unknown region 'styl'. Did you mean 'style'?"),
        ('regions = ["style"]', 'append_to = "style"', 14, "is pinned"),
        ("{prompt}", "{promt}", 7, "Did you mean 'prompt'?"),
        ("{prompt}", "{item}", 7, "needs for_each"),
        ("draft.words", "draft.word", 19, "Did you mean 'words'?"),
        ("{meta.who}", "'{meta.who}'", 19, "cannot stand inside quotes"),
        ('"integer"', '"intger"', 15, "Did you mean 'integer'?"),
        ('to = "end"', 'to = "ned"', 31, "Did you mean 'end'?"),
        ('to = "end"', 'to = "draft"', 4, "No path leads from here to the end"),
        ('equals = "no"', 'equals = "No"', 25, "Did you mean 'no'?"),
        ('skill = "writing-reports"', 'next = "approve"', 17, "unreachable"),
        ('skill = "writing-reports"', "max_visits = 1001", 13, "1000"),
        ('ask = "Fine?"', "", 21, "exactly one of"),
        ("options =", "tools =", 23, "only for thread stages"),
    ],
)
async def test_a_mistake_is_named_with_its_line(make_arc, path, old, new, line, words):
    path.write_text(VALID.replace(old, new))

    with pytest.raises(ConfigError) as refusal:
        await make_arc().check_flow(path)

    lines = str(refusal.value).splitlines()
    assert any(each.startswith(f"{path}:{line}: ") and words in each for each in lines), lines


async def test_what_the_caller_left_out_is_named_before_anything_runs(make_arc, server, path):
    arc = make_arc()

    with pytest.raises(ConfigError) as refusal:
        await arc.start(flow=path, regions={"stile": "Terse."})

    for words in ("Did you mean 'style'?", "--region style=", "has no prompt", "--meta who="):
        assert words in str(refusal.value)
    assert await arc.tasks() == server.requests == []


def test_check_draws_a_flow_without_a_key_and_labels_stay_text(path, workspace):
    text = VALID.replace('ask = "Fine?"', 'ask = "?"\nlabel = "a\\"] --> <b>#1\\n%%"')
    path.write_bytes(text.replace("\n", "\r\n").encode("utf-8-sig"))

    done = CliRunner().invoke(app, ["flow", "check", str(path), "--workspace", str(workspace)])

    assert done.exit_code == 0
    assert [line.strip() for line in done.stdout.splitlines()] == [
        "flowchart TD",
        'begin(("start")) --> s1',
        's1["draft (thread)"]',
        's2[/"count (Bash)"/]',
        's3{"a#34;#93; --#62; #60;b#62;#35;1 #37;#37; (ask)"}',
        'done(("end"))',
        "s1 --> s2",
        "s2 --> s3",
        's3 -->|"approve.answer is no"| s1',
        "s3 --> done",
    ]
    assert not (workspace / ".arc").exists()


def test_the_command_line_fills_regions_and_shows_the_stages(workspace, server, monkeypatch):
    monkeypatch.chdir(workspace)
    (workspace / "style.txt").write_text("Terse.")
    (workspace / "f.toml").write_text(
        'regions.style = {}\nstages.say.tool = "Bash"\n'
        'stages.say.arguments.command = "echo {style} {meta.who}"'
    )
    run = ["run", "--flow", "f.toml", "--region", "style=@style.txt", "--meta", "who=a=b"]

    done = CliRunner(env=server.env).invoke(app, [*run, "--yes", "--task", "t"])

    assert done.stdout == "Terse. a=b\n"
    assert "[stage say] started" in done.stderr
    shown = CliRunner().invoke(app, ["show", "t"]).stdout
    assert "say 1 tool completed Terse. a=b" in " ".join(shown.split())


def test_no_accepted_command_lets_a_value_run(tmp_path):
    chance = random.Random(1)
    pieces = [
        "{x}",
        "{x}",
        " ",
        "'",
        '"',
        "`",
        "\\",
        "$",
        "$(echo ",
        ")",
        "#",
        "\necho ",
        "<<E\necho ",
    ]
    value = "\ntouch made\n$(touch made)`touch made`';touch made;'\";touch made;\""
    templates = {"echo " + "".join(chance.choices(pieces, k=6)) for _ in range(1_500)}
    accepted = sorted(t for t in templates if "{x}" in t and not list(unquotable(t)))

    for template in accepted:
        command = ["bash", "-c", render_command(template, {"x": value})]
        subprocess.run(command, cwd=tmp_path, capture_output=True, input=b"")
        assert not (tmp_path / "made").exists(), template
    assert len(accepted) > 100


@pytest.mark.parametrize(
    ("mistake", "words"),
    [
        ('ask = "{ a.text }"', "Write {a.text}, with no spaces"),
        ('ask = "{{ prompt }}"', "Write {prompt}, with no spaces"),
        ('ask = "{a.lines.0.sk}"', "Unknown field 'sk'. Did you mean 'sku'?"),
        ('ask = "{a.output.lines.sku}"', "Say which entry of the list"),
        ('ask = "?", next = { when = "a.verdict", below = 3, to = "end" }', "is no number"),
        ('ask = "?", next = { when = "b.status", equals = "failed", to = "end" }', 'on = "failed"'),
        ('ask = "{a.lines.0.sku}", next = "end" }\nstages.c = { ask = "{a.text}"', "unreachable"),
    ],
)
async def test_a_slip_that_would_pass_in_silence_is_named_once(make_arc, flow, mistake, words):
    steps = flow(f"""
        stages.a.thread = "go"
        stages.a.output = {{ verdict = ["good", "bad"], lines = [{{ sku = "string" }}] }}
        stages.b = {{ {mistake} }}
    """)

    with pytest.raises(ConfigError) as refusal:
        await make_arc().check_flow(steps)

    _, line = str(refusal.value).splitlines()
    assert words in line
