"""Generated agent work whose truth is known."""

from dataclasses import dataclass, field
from datetime import UTC, datetime, timedelta
from random import Random

from arc._core.errors import ConfigError
from arc._core.records import Episode, ToolCall
from arc.lab import _world as world
from arc.lab._stream import Question, Stream

START = datetime(2025, 1, 6, 9, tzinfo=UTC)
TASKS_IN_A_SESSION = 3
FAILURE_RATE = 0.15  # among episodes of noise
MAX_FACTS = sum(len(kind.subjects) for kind in world.KINDS)
MAX_TASKS = 100_000


def synthetic(
    seed: int = 0,
    *,
    tasks: int = 60,
    facts: int = 36,
    noise: float = 0.35,
    change: float = 0.25,
    conflict: float = 0.08,
    rounds: int = 3,
) -> Stream:
    """Synthetic agent work: facts that repeat in other words, change and conflict, among noise.

    `noise` is the share of episodes that state no fact. When a fact comes up again, `change` is
    the chance that it has a new value, and `conflict` that a wrong one is passed on as hearsay.
    Every fact stated so far is asked about at each of `rounds` evenly spaced times.
    """
    for name, value, least, most in (
        ("tasks", tasks, 1, MAX_TASKS),
        ("facts", facts, 1, MAX_FACTS),
        ("rounds", rounds, 1, tasks),
        ("noise", noise, 0, 1),
        ("change", change, 0, 1),
        ("conflict", conflict, 0, 1 - change),
    ):
        if not least <= value <= most:
            raise ConfigError(f"{name} must be between {least} and {most}, not {value}.")
    work = _Work(Random(seed), facts, noise, change, conflict)
    asking_after = {tasks * (n + 1) // rounds for n in range(rounds)}
    episodes: list[Episode] = []
    questions: list[Question] = []
    for number in range(tasks):
        episodes += work.task(number)
        if number + 1 in asking_after:
            questions += work.questions()
    return Stream(f"synthetic agent work (seed {seed})", episodes, questions)


@dataclass
class _Fact:
    kind: world.Kind
    subject: str
    value: str
    told: list[tuple[str, str]] = field(default_factory=list)  # episode id, the value it gave

    @property
    def file(self) -> str:
        return self.kind.file.format(s=self.subject)

    def word(self, wording: str, value: str = "", old: str = "") -> str:
        return wording.format(s=self.subject, f=self.file, v=value, old=old)


class _Work:
    def __init__(self, rng: Random, facts: int, noise: float, change: float, conflict: float):
        self._rng = rng
        self._noise, self._change, self._conflict = noise, change, conflict
        self._time = START
        possible = [(kind, subject) for kind in world.KINDS for subject in kind.subjects]
        self._facts = [_Fact(k, s, rng.choice(k.values)) for k, s in rng.sample(possible, facts)]
        # A few facts come up all the time, and most of them seldom.
        self._weights = [rank**-0.5 for rank in range(1, facts + 1)]

    def task(self, number: int) -> list[Episode]:
        rng = self._rng
        session, place = divmod(number, TASKS_IN_A_SESSION)
        self._time += timedelta(hours=1 if place else rng.randint(20, 96))
        focus = rng.choices(self._facts, self._weights)[0]
        nearby = [fact for fact in self._facts if fact.subject == focus.subject]
        episodes: list[Episode] = []
        for index in range(rng.randint(2, 5)):
            self._time += timedelta(seconds=rng.randint(20, 400))
            episode = Episode(
                id=f"ep_{number:05}{index}",
                task_id=f"task_{number:05}",
                session_id=f"session_{session:05}",
                index=index,
                created_at=self._time,
                summary="",
            )
            if episodes and rng.random() < 0.5:
                episode.parent_episode_ids = [rng.choice(episodes).id]
            if rng.random() < self._noise:
                self._do_a_chore(episode)
            elif rng.random() < 0.4:
                self._come_upon(rng.choice(nearby), episode)
            else:
                self._come_upon(rng.choices(self._facts, self._weights)[0], episode)
            episodes.append(episode)
        return episodes

    def questions(self) -> list[Question]:
        return [
            Question(
                text=fact.word(self._rng.choice(fact.kind.questions)),
                asked_at=self._time + timedelta(minutes=30),
                answer=fact.value,
                evidence=[id for id, value in fact.told if value == fact.value],
                stale_answers=sorted({value for _, value in fact.told} - {fact.value}),
                stale_evidence=[id for id, value in fact.told if value != fact.value],
                topic=f"fact {number}",
            )
            for number, fact in enumerate(self._facts)
            if fact.told
        ]

    def _come_upon(self, fact: _Fact, episode: Episode) -> None:
        rng, kind = self._rng, fact.kind
        used = {value for _, value in fact.told}
        unused = [value for value in kind.values if value not in used]
        luck = rng.random() if fact.told and unused else 1.0
        if luck < self._change:
            old, value = fact.value, rng.choice(unused)
            fact.value = value
            # Half of the changes happen unseen: the thread just reports what it finds.
            wordings = rng.choice((kind.changes, kind.statements))
            finding = fact.word(rng.choice(wordings), value, old)
        elif luck < self._change + self._conflict:
            value = rng.choice(unused)
            finding = rng.choice(world.RUMOURS).format(claim=fact.word(kind.statements[0], value))
        else:
            value = fact.value
            finding = fact.word(rng.choice(kind.statements), value)
        fact.told.append((episode.id, value))
        self._report(episode, fact.word(rng.choice(kind.actions)), finding, fact.file)

    def _do_a_chore(self, episode: Episode) -> None:
        action, outcome, file = self._fill(*self._rng.choice(world.CHORES))
        if self._rng.random() < FAILURE_RATE:
            episode.action, episode.status = action, "failed"
            episode.summary = episode.error = self._fill(self._rng.choice(world.FAILURES))[0]
            episode.tool_calls = [ToolCall(name="bash", is_error=True, exit_code=1)]
        else:
            self._report(episode, action, outcome, file)

    def _report(self, episode: Episode, action: str, finding: str, file: str) -> None:
        sentences = self._fill(*self._rng.sample(world.ASIDES, self._rng.randint(0, 3)))
        sentences.insert(self._rng.randint(0, len(sentences)), finding)
        episode.action, episode.summary = action, " ".join(sentences)
        episode.files_read = [file] if file else []
        episode.tool_calls = [ToolCall(name="read_file" if file else "bash")]

    def _fill(self, *wordings: str) -> list[str]:
        rng = self._rng
        blanks = {
            "service": rng.choice(world.SERVICES),
            "table": rng.choice(world.TABLES),
            "team": rng.choice(world.TEAMS),
            "hex": f"{rng.getrandbits(28):07x}",
        }
        return [wording.format(**blanks, n=rng.randint(3, 900)) for wording in wordings]
