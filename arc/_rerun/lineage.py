"""Which steps and files each artifact rests on, and whether a model's part in it still holds."""

import re
from collections.abc import Iterator
from dataclasses import dataclass, field
from functools import cache, lru_cache
from pathlib import PurePosixPath

from arc._core.records import Episode, Figure
from arc._rerun.plan import RUNS_CODE, Planned, RerunPlan
from arc._runtime.given_files import is_table
from arc._runtime.kept_code.cell_names import ANY, names_in
from arc._runtime.kept_code.steps import code_of, is_prose, may_leave_files

_APPENDS = re.compile(r""">>|\btee\s+-a|["']a[b+]?["']|sqlite3""")
_TERM = re.compile(r"\d[\d.,]*\d|\d|[^\W\d_]{4,}")
_PATH = re.compile(r"\S*\w[./][A-Za-z]\S*")
_EVERYDAY = (
    "about after also before both computed data does done each file files finding from have "
    "into just made make more only output outputs over read report result results same save saved "
    "show shows some summary than that their them then there these they this those total totals "
    "used uses using were what when where which will with write written wrote your"
)


@dataclass
class Lineage:
    """Make it once the steps have run, since today's code may read other files."""

    plan: RerunPlan
    changed: set[str]  # the inputs
    differing: set[str]  # the task's own files that did not come out as it left them
    _behind: dict[Planned, set[Planned]] = field(default_factory=dict)  # with the step itself

    def __post_init__(self) -> None:
        self._by_thread: dict[str, list[Planned]] = {}
        self._by_call = {(each.thread, each.step.call_id): each for each in self.plan.steps}
        self.writers: dict[str, list[Planned]] = {}
        self._why_stale = cache(self._stale_step)
        self._handed_to = cache(self._handed_on)
        variables: dict[str, _Variables] = {}
        for each in self.plan.steps:
            earlier = self._by_thread.setdefault(each.thread, [])
            direct = {*self._through_files(each, earlier)}
            if each.step.tool == "Python":
                direct |= variables.setdefault(each.thread, _Variables()).add(each)
            self._behind[each] = {each}.union(*(self._behind[other] for other in direct))
            earlier.append(each)
            for name in {*each.step.wrote, *each.wrote}:
                self.writers.setdefault(name, []).append(each)

    def behind(self, name: str) -> list[Planned]:
        """The steps that a file's last version rests on, in order."""
        found = self._behind[self.writers[name][-1]]
        return [each for each in self.plan.steps if each in found]

    def before(self, step: Planned) -> list[Planned]:
        """The earlier steps of its thread."""
        thread = self._by_thread[step.thread]
        return thread[: thread.index(step)]

    def why_out_of_date(self, name: str, _seen: frozenset[str] = frozenset()) -> str:
        if not self.changed or name in _seen:
            return ""
        steps = self.behind(name)
        if reason := next(filter(None, map(self._why_stale, steps)), ""):
            return reason
        own = {each.thread for each in steps}
        working = [each for thread in own for each in self._by_thread[thread]]
        computed = {path for each in working for path in _reads(each)}
        behind = {path for each in steps for path in _reads(each)}
        made = {path for each in working for path in each.step.wrote}
        for path, by_model in (found for each in steps for found in self._readings(each)):
            # Code that reads a file works from today's, whatever the model saw of it.
            is_covered = (not by_model and path in behind) if is_prose(path) else path in computed
            if path in made or is_covered or not (by_model or is_prose(path)):
                continue
            if self._has_changed(path, _seen | {name}):
                return f"it rests on a model's reading of {path}, which has changed"
        return ""

    def unrepeated_source(self, name: str) -> Planned | None:
        """A step that was not repeated, and whose result went into the file."""
        steps = self.behind(name)
        typed = (self._source(figure) for each in steps for figure in each.step.typed)
        sources = [*steps, *(other for each in typed if each for other in self._behind[each])]
        if not any(map(_reads, steps)):  # all of it was typed, from whatever the model had seen
            for each in steps:
                sources += self.before(each)
                threads = self._handed_to(each.thread)
                sources += (s for t in threads for s in self._by_thread.get(t.id, ()))
        for each in steps:  # a command that was not repeated may have left any file for it
            sources += (s for s in self.before(each) if each.error and s.step.tool in RUNS_CODE)
        skipped = (each for each in sources if each.skipped and not each.is_left_out)
        return next((each for each in skipped if each.step.tool != "Install"), None)

    def _through_files(self, each: Planned, earlier: list[Planned]) -> Iterator[Planned]:
        step = each.step
        builds_on = step.tool == "Edit" or _APPENDS.search(code_of(step))
        for name in _reads(each) | ({*step.wrote, *each.wrote} if builds_on else set()):
            yield from self.writers.get(name, [])[-1:]
        if step.tool not in ("Write", "WriteSandbox", "CopyToSandbox") and not (
            step.tool == "Edit" and not step.scratch
        ):
            yield from (s for s in earlier if not s.is_left_out and may_leave_files(s.step, step))

    def _is_affected(self, step: Planned) -> bool:
        """Whether its output may be another today."""
        return any(_reads(each) & self.changed for each in self._behind[step])

    def _has_changed(self, path: str, seen: frozenset[str] = frozenset()) -> bool:
        if path in self.changed or path not in self.writers:
            return path in self.changed
        differs = path in self.differing and self._is_affected(self.writers[path][-1])
        return differs or bool(self.why_out_of_date(path, seen))

    def _source(self, figure: Figure) -> Planned | None:
        return self._by_call.get((figure.episode_id or figure.call_id, figure.call_id))

    def _stale_step(self, each: Planned) -> str:
        stale = [f.text for f in each.step.typed if self._is_stale(f, each)]
        for name in each.scripts if self._is_affected(each) else ():
            code = self.plan.earlier_code.get(name)
            steps = code.steps if code else [s.step for s in self._by_thread.get(name, ())]
            stale += (f.text for step in steps for f in step.typed if f.status != "given")
        if stale:
            figures = ", ".join(list(dict.fromkeys(stale))[:3])
            return f"a model typed figures that it took from the old output ({figures})"
        earlier = self.plan.steps[: self.plan.steps.index(each)] if each.quotes else []
        read = (path for episode in self.plan.threads for path in episode.files_read)
        if any(map(self._is_affected, earlier)) or (
            each.quotes and self.changed.intersection(read)
        ):
            return "the flow put an earlier stage's old result into one of its steps"
        return ""

    def _is_stale(self, figure: Figure, typist: Planned) -> bool:
        if figure.status == "given":
            return False
        source = self._source(figure)
        if source and source is not typist:
            order = self.plan.steps.index
            copied = (s for s in self._behind[source] if order(s) < order(typist))
            return self._is_affected(source) or any(map(self._why_stale, copied))
        origin = self.plan.episodes.get(figure.episode_id or typist.thread)
        paths = [figure.path] if figure.path else origin.files_read if origin else [*self.changed]
        if figure.status == "unverified":  # worked out from anything that its model had seen
            paths = [path for path, _ in self._readings(typist)]
        own = {name for name, steps in self.writers.items() if typist in self._behind[steps[-1]]}
        return any(
            path in self.changed
            or (path in self.differing and path in self.writers and path not in own)
            or (path in own and self._is_affected(self.writers[path][0]))
            for path in paths
        )

    def _readings(self, each: Planned) -> Iterator[tuple[str, bool]]:
        """The files that its model knew of, and whether it read them itself or through code."""
        episode = each.episode
        if episode is None:
            return
        for earlier in (*self.before(each), each):
            yield from ((path, True) for path in earlier.step.shown)
            yield from ((path, False) for path in earlier.step.read if earlier is not each)
        assignment, direct = self.plan.assignments.get(episode.id), self._read_directly(episode)
        given = {PurePosixPath(path).name for path in assignment.files} if assignment else None
        has_inputs = any(map(_reads, self._by_thread[episode.id]))
        timed = {path for other in self._by_thread[episode.id] for path in other.step.shown}
        for path in direct:
            is_given = path not in timed if given is None else PurePosixPath(path).name in given
            if is_given or (is_table(path) and path not in timed and not has_inputs):  # a preview
                yield path, True
        for other in self._handed_to(episode.id):
            directly = self._read_directly(other)
            yield from ((path, path in directly) for path in other.files_read)

    def _read_directly(self, episode: Episode) -> list[str]:
        steps = [each.step for each in self._by_thread.get(episode.id, ())]
        by_code = {path for step in steps for path in step.read}
        by_code -= {path for step in steps for path in step.shown}
        if assignment := self.plan.assignments.get(episode.id):
            by_code -= set(assignment.files)
        return [path for path in episode.files_read if path not in by_code]

    def _handed_on(self, thread: str) -> list[Episode]:
        """The task's threads whose reports reached this one, as context or through its action."""
        found: dict[str, Episode] = {}
        pending = [self.plan.episodes[thread]] if thread in self.plan.episodes else []
        for episode in pending:
            assignment = self.plan.assignments.get(episode.id)
            began = assignment.created_at if assignment else episode.created_at
            sections = [text for _, text in assignment.sections] if assignment else []
            told = _terms(" ".join([episode.action, *sections])) - _terms(self.plan.task.prompt)
            for other in self.plan.threads:
                if other.id in found or other.id == thread:
                    continue
                if other.id in self.plan.parents[episode.id] or (
                    other.created_at <= began
                    and told & _findings(other.report or other.summary, other.action)
                ):
                    found[other.id] = other
                    pending.append(other)
        return list(found.values())


class _Variables:
    """Which of a thread's cells each variable's value may come from."""

    def __init__(self) -> None:
        self._from: dict[str, set[Planned]] = {}
        self._deferred: dict[str, set[str]] = {}  # by function, the variables that it may use

    def add(self, cell: Planned) -> set[Planned]:
        """Returns the earlier cells that it depends on."""
        names = names_in(code_of(cell.step))
        used = [*(self._from if ANY in names.sets - names.imports else names.uses), ANY]
        for name in used:
            used += self._deferred.get(name, set()) - set(used)
        found = {each for name in used for each in self._from.get(name, ())}
        if cell.is_left_out:
            return found
        for name in names.sets:
            kept = cell.step.failed or name not in names.assigns
            # An import carries no data, unless the cell then alters the module.
            own = set() if name in names.imports - names.altered - {ANY} else {cell}
            self._from[name] = own | (self._from.get(name, set()) if kept or not own else set())
            self._deferred[name] = names.deferred
        return found


def _reads(each: Planned) -> set[str]:
    return {*each.step.read, *each.read}


def _findings(report: str, action: str) -> frozenset[str]:
    return _terms(report) - _terms(action)


@lru_cache(maxsize=4096)
def _terms(text: str) -> frozenset[str]:
    return frozenset(_TERM.findall(_PATH.sub(" ", text).casefold())) - {*_EVERYDAY.split()}
