"""From what a researcher names to policies with labels."""

import runpy
from collections.abc import Mapping, Sequence
from pathlib import Path

from arc._core.errors import ConfigError
from arc._core.text import did_you_mean
from arc.consolidation import Policy, policy_named

DEFAULT = ("rules", "keep-all", "recent", "rare-words", "none")

Choice = str | Policy
Choices = Choice | Sequence[Choice] | Mapping[str, Choice]


def labelled(choices: Choices) -> dict[str, Policy]:
    if isinstance(choices, Mapping):
        policies = {label: _policy(choice) for label, choice in choices.items()}
    else:
        policies = {}
        several = isinstance(choices, Sequence) and not isinstance(choices, str)
        for choice in choices if several else [choices]:  # type: ignore[union-attr]
            label = choice.rpartition(":")[2] if isinstance(choice, str) else type(choice).__name__
            if label in policies:
                raise ConfigError(
                    f"Two policies are called {label}. Name each once, or pass a dict of labels."
                )
            policies[label] = _policy(choice)
    if not policies:
        raise ConfigError("There is no policy to compare. Name one, such as 'rules'.")
    return policies


def _policy(choice: object) -> Policy:
    if isinstance(choice, str):
        choice = _from_file(choice) if ".py" in choice else policy_named(choice)
    if isinstance(choice, type) or not isinstance(choice, Policy):
        raise ConfigError(
            f"A policy is a name, or an instance with a `propose(batch)` method, not {choice!r}."
        )
    return choice


def _from_file(choice: str) -> object:
    file, _, name = choice.rpartition(":")
    if not file or not name.isidentifier():
        raise ConfigError(f"Name the class in {choice} too, as in policy.py:MyPolicy.")
    if not (path := Path(file).expanduser()).is_file():
        raise ConfigError(f"There is no policy file {file}.")
    try:
        defined = runpy.run_path(str(path))
        found = defined.get(name)
        policy = found() if isinstance(found, type) else found
    except Exception as error:
        raise ConfigError(f"Cannot load {choice}: {type(error).__name__}: {error}") from error
    if policy is None:
        raise ConfigError(f"{file} does not define {name}.{did_you_mean(name, defined)}")
    return policy
