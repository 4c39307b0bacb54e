"""The manual's commands are put to the real parser. test_guides.py also runs the guides'."""

import contextlib
import re
import shlex

import pytest
import typer

from arc._cli import app

from .manual import PAGES, ROOT, SHELLS, code_spans_of, each_block

ARC = typer.main.get_command(app)
FLAG = re.compile(r"(?<![\w-])--[a-z][a-z-]*")
LAUNCHER = re.compile(r"(\w+=\S* )*(uv run |uvx (--from \S+ )?)?(python -m )?")


def commands_in(text, language="sh"):
    """The words of each simple command, without its redirections."""
    for line in text.replace("\\\n", " ").splitlines():
        if language == "console" and not line.startswith("$ "):
            continue
        lexer = shlex.shlex(line.removeprefix("$ "), posix=True, punctuation_chars=True)
        lexer.whitespace_split = True
        words = []
        for word in lexer:
            if word in ("<", ">", ">>"):
                next(lexer)
            elif word in ("|", "||", "&", "&&", ";"):
                yield words
                words = []
            else:
                words.append(word)
        yield words


def arguments_to_arc(words):
    start = words.index("arc") if "arc" in words else None
    if start is not None and LAUNCHER.fullmatch("".join(f"{word} " for word in words[:start])):
        return words[start + 1 :]
    return None


def command_named(arguments):
    """The command that the first arguments name, and the rest."""
    command, rest = ARC, list(arguments)
    while hasattr(command, "commands") and rest and not rest[0].startswith("-"):
        assert rest[0] in command.commands, f"No such command: {rest[0]}"
        command = command.commands[rest.pop(0)]
    return command, rest


def parse(arguments):
    command, rest = command_named(arguments)
    with contextlib.suppress(typer.Exit):  # after --help or --version
        command.make_context("arc", rest)


def flags_of(command):
    shown = [p for p in command.params if not getattr(p, "hidden", False)]
    return {flag for parameter in shown for flag in parameter.opts if flag.startswith("--")}


def all_commands(command=ARC, name="arc"):
    yield name, command
    for word, each in getattr(command, "commands", {}).items():
        yield from all_commands(each, f"{name} {word}")


@each_block(*SHELLS)
def test_a_shell_block_has_commands_that_parse_and_names_files_that_exist(block):
    for words in commands_in(block.text, block.language):
        if (arguments := arguments_to_arc(words)) is not None:
            parse(arguments)
        ours = [word for word in words if re.match(r"(benchmarks|examples|tests|\.ci)/", word)]
        assert [path for path in ours if not (ROOT / path).exists()] == []


def test_a_command_in_running_text_exists_and_has_its_flags():
    spans = [(p.name, s) for p in PAGES for s in code_spans_of(p) if re.match(r"arc [a-z-]", s)]
    assert spans
    for page, span in spans:
        command, _ = command_named(span.split()[1:])
        assert set(FLAG.findall(span)) <= {*flags_of(command), "--help"}, (page, span)


def test_every_command_and_flag_is_in_the_manual():
    spans = " ".join(span for page in PAGES for span in code_spans_of(page))
    assert [name for name, _ in all_commands() if name not in spans] == []
    flags = {flag for _, command in all_commands() for flag in flags_of(command)}
    assert flags - set(FLAG.findall(spans)) == set()


@pytest.mark.parametrize(
    ("line", "fault"),
    [
        ("KEY=1 uv run arc rnu Go", "No such command"),
        ("arc tasks && arc memory list --limt 3 > out", "No such option"),
        ("arc run - --max-turns many < prompt.txt | jq .  # a note", "integer"),
    ],
)
def test_a_wrong_command_is_caught(line, fault):
    with pytest.raises(Exception, match=fault):
        for words in commands_in(line):
            parse(arguments_to_arc(words))
