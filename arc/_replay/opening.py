"""From settings to a recorder or a player."""

from arc._core.errors import ConfigError
from arc._core.settings import Settings
from arc._replay.deck import Deck
from arc._replay.player import Player
from arc._replay.portable import Portable
from arc._replay.recorder import Recorder
from arc._replay.recording import Recording
from arc._replay.settings import for_replay
from arc._tools.secrets import Masker


def open_deck(settings: Settings, masker: Masker) -> tuple[Settings, Deck]:
    """Also gives the settings to run with."""
    if settings.record and settings.replay:
        raise ConfigError("Give record or replay, not both.")
    if settings.workers:
        raise ConfigError(
            "Recording and replaying need all of a task's threads in one process. "
            "Run it without workers."
        )
    portable = Portable(masker, settings.workspace)
    if settings.record:
        return settings, Recorder(settings.record.expanduser().resolve(), portable)
    assert settings.replay
    path = settings.replay.expanduser().resolve()
    recording = Recording(path)
    settings = for_replay(settings, portable.local(recording.header.settings))
    return settings, Player(path, portable, recording)
