"""Loads the policies to compare, replays a stream through each, and builds the report."""

import asyncio
import os
import runpy
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path
from typing import Any
from urllib.parse import urlsplit

from arc._core.concurrency import run_blocking
from arc._core.errors import ConfigError
from arc._core.settings import Settings, load_settings
from arc._core.text import CHARS_PER_TOKEN, did_you_mean
from arc._models.names import ANTHROPIC, split
from arc.consolidation import Policy, policy_named
from arc.consolidation._policies.model import ByFastTier
from arc.lab._recall import BASELINES, RecallStep
from arc.lab._replay import Contender, PolicyReplay, ReplayOutcome, StrictGateway
from arc.lab._report import Report
from arc.lab._scoring import AskedQuestion, Bootstrap, Measures, Result, Score
from arc.lab._stream import Stream

MIN_TOKENS = 100  # below this, recall's own heading leaves no room for a note
_ANTHROPIC = "api.anthropic.com"

DEFAULT = ("rules", "keep-all", "recent", "rare-words", "none", "bm25", "full-context")
RUN_TOKENS = Settings().recall_tokens

Choice = str | Policy
Choices = Choice | Sequence[Choice] | Mapping[str, Choice]


async def compare(
    stream: Stream,
    policies: Choices = DEFAULT,
    *,
    tokens: int = RUN_TOKENS,
    seed: int = 0,
    recall: RecallStep | str | None = None,
    long_term: bool = True,
    **settings: Any,
) -> Report:
    """Replay `stream` through each policy, and ask its questions within `tokens` of notes.

    A policy is a name, "file.py:Class" or an object; a dict gives them labels. "bm25" and
    "full-context" are baselines. `recall` replaces Arc's recall for each policy. Without
    `long_term`, only all layers are measured. `seed` draws the intervals. `settings` are Arc's,
    such as `index`, `max_memories` and `api_key`.
    """
    _check(stream, tokens)
    chosen = [
        Contender(name, None, BASELINES[choice]())
        if isinstance(choice, str) and choice in BASELINES
        else Contender(name, load_policy(choice), _load_recall(recall))
        for name, choice in labelled(policies).items()
    ]
    # Fixed, so that a figure does not depend on the environment or on arc.toml.
    fixed = {"index": "text", "embedder": None, "max_memories": Settings().max_memories}
    for name in settings.keys() & {"store", "scope", "policy", "recall_tokens"}:
        raise ConfigError(f"The lab sets {name} itself, so it cannot be given.")
    loaded = load_settings({**fixed, **settings, "recall_tokens": tokens})
    models = StrictGateway(loaded)
    try:
        if any(isinstance(each.policy, ByFastTier) for each in chosen):
            models.check_credentials()
        outcomes = {
            each.name: await PolicyReplay(each, loaded, models, long_term).run(stream)
            for each in chosen
        }
    finally:
        await models.close()
    return await asyncio.to_thread(_build_report, stream, outcomes, loaded, seed)


def compare_sync(stream: Stream, policies: Choices = DEFAULT, **options: Any) -> Report:
    """`compare`, from sync code or a notebook."""
    return run_blocking(compare(stream, policies, **options))


def _check(stream: Stream, tokens: int) -> None:
    """Raise ConfigError for a stream or a token budget that cannot be scored."""
    if not isinstance(stream, Stream):
        raise ConfigError(f"compare takes a Stream, such as synthetic(), not {stream!r:.80}.")
    if not isinstance(tokens, int) or tokens < MIN_TOKENS:
        raise ConfigError(f"tokens must be a whole number of {MIN_TOKENS} or more, not {tokens!r}.")
    if not stream.questions:
        raise ConfigError(f"There are no questions in {stream.name}, so give a questions file.")
    times = {(episode.scope, episode.id): episode.created_at for episode in stream.episodes}
    for number, question in enumerate(stream.questions, 1):
        which = f"Question {number} ({question.text!r:.80})"
        if not question.evidence:
            raise ConfigError(f"{which} has no evidence. Give the id of an episode.")
        for id in [*question.evidence, *question.stale_evidence]:
            if (time := times.get((question.scope, id))) is None:
                raise ConfigError(f"{which} cites {id!r}, which is no episode in its scope.")
            if question.asked_at and question.asked_at < time:
                raise ConfigError(f"{which} is asked before its evidence, {id!r}, exists.")


def _build_report(
    stream: Stream, outcomes: dict[str, ReplayOutcome], settings: Settings, seed: int
) -> Report:
    questions = stream.questions
    bootstrap = Bootstrap([f"{q.scope}\n{q.topic or n}" for n, q in enumerate(questions)], seed)
    each = [1] * len(questions)
    changed = [bool(q.stale_answers if q.answer else q.stale_evidence) for q in questions]
    budget = [settings.recall_tokens * CHARS_PER_TOKEN] * len(questions)

    def measures(
        own: dict[int, tuple[Score, str]], first: dict[int, tuple[Score, str]]
    ) -> Measures:
        if not own:
            return Measures()
        scores, texts = zip(*(own[n] for n in sorted(own)), strict=True)
        gains = [scores[n].recall - first[n][0].recall for n in sorted(first)]
        return Measures(
            recall=bootstrap.ratio([score.recall for score in scores], each),
            gain=None if own is first or not first else bootstrap.ratio(gains, each),
            cited=bootstrap.ratio([score.cited for score in scores], each),
            stale=bootstrap.ratio([score.stale for score in scores], changed),
            duplicates=bootstrap.ratio([s.duplicates for s in scores], [s.answers for s in scores]),
            budget_used=bootstrap.ratio([len(text) for text in texts], budget),
        )

    first = next(iter(outcomes.values()))
    results = [
        Result(
            policy=name,
            long_term=measures(outcome.long_term, first.long_term),
            all_layers=measures(outcome.all_layers, first.all_layers),
            lost=bootstrap.ratio([outcome.lost[n] for n in sorted(outcome.lost)], each)
            if outcome.lost
            else None,
            asked=[
                AskedQuestion(
                    number=n + 1, question=questions[n], notes=text, recall=s.recall, stale=s.stale
                )
                for n, (s, text) in sorted(outcome.all_layers.items())
            ],
            memories=outcome.growth[-1][1],
            memory_tokens=outcome.memory_tokens,
            growth=outcome.growth,
            rejected=outcome.rejected,
            requests=outcome.usage.requests,
            cost_usd=outcome.usage.cost_usd,
            models=list(outcome.usage.by_model),
            stand_in=stand_in(settings, outcome.usage.by_model) if outcome.usage.requests else None,
        )
        for name, outcome in outcomes.items()
    ]
    return Report(
        stream=stream.name,
        episodes=len(stream.episodes),
        questions=len(questions),
        tokens=settings.recall_tokens,
        index=settings.index,
        seed=seed,
        results=results,
    )


def stand_in(settings: Settings, models: Iterable[str]) -> str | None:
    """Name what answered, unless Anthropic's API did. A scripted server names real models too."""
    for provider in (split(model)[0] for model in models):
        if provider != ANTHROPIC or provider in map(str.lower, settings.providers):
            return f"the provider {provider}"
    if settings.client is not None:
        return "a client that was passed in"
    url = settings.base_url or os.environ.get("ANTHROPIC_BASE_URL")
    host = urlsplit(url).hostname if url else _ANTHROPIC
    return None if host == _ANTHROPIC else f"the server at {host}"


def labelled(choices: Choices) -> dict[str, Choice]:
    """The choices by label. Without a dict of labels, each goes by its name or its class's."""
    policies: dict[str, Choice] = {}
    if isinstance(choices, Mapping):
        policies.update(choices)
    else:
        several = isinstance(choices, Sequence) and not isinstance(choices, str)
        for choice in choices if several else [choices]:  # type: ignore[union-attr]
            label = choice.rpartition(":")[2] if isinstance(choice, str) else type(choice).__name__
            if label in policies:
                raise ConfigError(
                    f"Two policies are called {label}. Name each once, or pass a dict of labels."
                )
            policies[label] = choice  # type: ignore[assignment]
    if not policies:
        raise ConfigError("There is no policy to compare. Name one, such as 'rules'.")
    return policies


def _load_recall(choice: object) -> RecallStep | None:
    if isinstance(choice, str) and (choice in BASELINES or ".py" in choice):
        choice = BASELINES[choice]() if choice in BASELINES else defined_in_file(choice, "recall")
    if choice is not None and (isinstance(choice, type) or not callable(choice)):
        raise ConfigError(
            f"recall is a function, FILE.py:NAME, {' or '.join(BASELINES)}, not {choice!r}."
        )
    return choice


def load_policy(choice: object) -> Policy:
    if isinstance(choice, str):
        choice = defined_in_file(choice) if ".py" in choice else policy_named(choice)
    if isinstance(choice, type) or not isinstance(choice, Policy):
        raise ConfigError(
            f"A policy is a name, or an instance with a `propose(batch)` method, not {choice!r}."
        )
    return choice


def defined_in_file(choice: str, kind: str = "policy") -> object:
    """Load what "file.py:Name" refers to. A class is called, to make an instance."""
    file, _, name = choice.rpartition(":")
    if not file or not name.isidentifier():
        raise ConfigError(f"Name the class or object in {choice} too, as in {kind}.py:Mine.")
    if not (path := Path(file).expanduser()).is_file():
        raise ConfigError(f"There is no {kind} file {file}.")
    try:
        defined = runpy.run_path(str(path))
        found = defined.get(name)
        policy = found() if isinstance(found, type) else found
    except Exception as error:
        raise ConfigError(f"Cannot load {choice}: {type(error).__name__}: {error}") from error
    if policy is None:
        raise ConfigError(f"{file} does not define {name}.{did_you_mean(name, defined)}")
    return policy
