"""What became of each file, once the steps have run."""

from collections.abc import Iterator
from dataclasses import dataclass

from arc._rerun.lineage import Lineage
from arc._rerun.plan import Planned
from arc._rerun.report import Outcome, RerunArtifact, ReviewItem
from arc._rerun.review import typed_words
from arc._rerun.versions import Versions
from arc._runtime.kept_code.content import content_digest, may_be_stamped, same_content
from arc._tools.local.workspace import sha256_of

EDITED = "the file on disk has been changed since Arc wrote it"
Verdict = tuple[Outcome, str]


@dataclass
class Outcomes:
    """Making it, and its methods, block."""

    versions: Versions

    def __post_init__(self) -> None:
        versions, self._mirror = self.versions, self.versions.mirror
        written = {name for each in versions.plan.steps for name in each.wrote}
        self._fresh = {name for name in written if self._mirror.path(name).is_file()}
        names = {*filter(versions.made, versions.writers), *self._fresh} - {*versions.stand_ins}
        self._names = sorted(names)
        self._as_made = {name: self._matches(name, versions.made(name)) for name in names}
        differing = {name for name, same in self._as_made.items() if not same}
        self._lineage = Lineage(versions.plan, set(versions.changed), differing)

    def artifacts(self) -> list[RerunArtifact]:
        found = []
        for name in self._names:
            outcome, reason = self._obstacle(name) or self._comparison(name)
            found.append(RerunArtifact(path=name, outcome=outcome, reason=reason))
        return found

    def review(self, artifacts: list[RerunArtifact]) -> Iterator[ReviewItem]:
        """Nothing that was true can have become false, unless an input has changed."""
        listed: set[str] = set()
        for artifact in artifacts if self.versions.changed else ():
            if artifact.outcome in ("same", "different", "new", "unknown"):
                steps = self._lineage.behind(artifact.path)
                for text in (t for each in steps for t in typed_words(each.step, each.scripts)):
                    if text not in listed:
                        listed.add(text)
                        yield ReviewItem(path=artifact.path, text=text)

    def _obstacle(self, name: str) -> Verdict | None:
        """Why today's version of the file, if there is one, cannot be trusted."""
        lineage, steps = self._lineage, self._lineage.behind(name)
        used = [name, *(path for each in steps for path in (*each.step.read, *each.read))]
        if reason := lineage.why_out_of_date(name):
            return "out_of_date", reason
        if source := lineage.unrepeated_source(name):
            return "not_repeated", f"it rests on {_named(source)}, and {source.skipped}"
        if reason := next(filter(None, map(self.versions.unusable.get, used)), ""):
            return "not_repeated", reason
        known = {None, *self.versions.plan.episodes}
        typed = (f for each in steps for f in each.step.typed if f.tool != "Thread")  # not a batch
        if lost := next((f for f in typed if f.episode_id not in known), None):
            return "not_repeated", f"a model typed {lost.text} from a thread that is no longer kept"
        # An earlier step of the thread may have been a check of the data.
        for each in (other for step in steps for other in (*lineage.before(step), step)):
            if each.error:
                return "failed", f"it comes from, or after, {_named(each)} that now fails"
        for path in used:
            writers = [each for each in lineage.writers.get(path, ()) if each in steps]
            if writers and self.versions.made(path) and not self._was_written(path, writers[-1]):
                what = "it" if path == name else f"{path}, on which it rests"
                return "missing" if path == name else "failed", f"the code no longer writes {what}"
        return None

    def _was_written(self, name: str, last: Planned) -> bool:
        if name in self.versions.stand_ins:
            return True
        # ApplyChanges has nothing to bring home where the code made what was there.
        is_unchanged = last.step.tool == "ApplyChanges" and self._as_made.get(name)
        return bool(is_unchanged) or (name in last.wrote and name in self._fresh)

    def _comparison(self, name: str) -> Verdict:
        """With the latest version that the task or a rerun of it made, as far as that is known."""
        versions, as_made = self.versions, self._as_made[name]
        found, made = versions.found.get(name), versions.made(name)
        if found and self._matches(name, found.sha256):
            which = "as last refreshed" if versions.is_ours(name) else "as the changed file on disk"
            return "same", "" if as_made else which
        if found and found.sha256 != made and found.sha256 in versions.refreshed(name):
            return "different", "it is as the task made it, not as refreshed" if as_made else ""
        state = "" if found and found.sha256 == made else EDITED if found else "it is not on disk"
        if not made:
            return "new", "a file with its name is on disk" if found else ""
        if as_made is None and not versions.changed:
            return "unknown", f"{state}, and no copy of the task's version is kept to compare with"
        return ("same", f"as the task made it, but {state}") if as_made else ("different", state)

    def _matches(self, name: str, sha256: str) -> bool | None:
        """Whether today's file has the content of that version. None if that cannot be known."""
        fresh = self._mirror.path(name)
        if not (sha256 and fresh.is_file()):
            return False
        if sha256_of(fresh) == sha256:
            return True
        if not may_be_stamped(fresh):
            return False
        if digest := self.versions.plan.contents.get(sha256):
            return content_digest(fresh, fresh.name) == digest
        kept = self.versions.copy_of(name, sha256)
        return same_content(fresh, kept) if kept else None


def _named(each: Planned) -> str:
    return f"a {each.step.tool} step" + (f" of {each.episode.id}" if each.episode else "")
