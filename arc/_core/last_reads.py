"""For each file that Arc has read, the episode that last did, so that no task scans episodes.

It is derived, and kept up by consolidation. One record covers the files of one folder and
extension. It holds ids, times and digests of paths, never text.
"""

from collections import defaultdict
from collections.abc import Collection, Iterable
from contextlib import suppress

from pydantic import BaseModel, ValidationError

from arc._core.repository import Repository
from arc._core.store import Delete, Put, Row
from arc._core.text import derived_id

KIND = "last_reads"

LastRead = tuple[float, str]  # a time no later than the read, and its episode's id


class GroupReads(BaseModel, defer_build=True):
    since: float  # the first read of any of the files
    files: dict[str, LastRead] = {}

    def of(self, path: str) -> LastRead | None:
        return self.files.get(_file_id(path))


def extension_of(name: str) -> str:
    stem, _, extension = name.rpartition(".")
    return extension.lower() if stem else ""


def group_id(path: str) -> str:
    folder, _, name = path.rpartition("/")
    return derived_id("reads", folder, extension_of(name))


async def reads_of(repository: Repository, group_ids: Iterable[str]) -> dict[str, GroupReads]:
    return _parsed(await repository.store.get(repository.scope, KIND, list(group_ids)))


async def with_reads(repository: Repository, reads: Iterable[tuple[str, LastRead]]) -> list[Put]:
    """The writes that take in these reads, each of a path."""
    by_group = defaultdict(list)
    for path, read in reads:
        by_group[group_id(path)].append((_file_id(path), read))
    groups = await reads_of(repository, by_group)
    for key, new in by_group.items():
        first = min(at for _, (at, _) in new)
        group = groups.setdefault(key, GroupReads(since=first))
        group.since = min(group.since, first)
        for file_id, read in new:
            group.files[file_id] = max(read, group.files.get(file_id, read))
    return [_put(key, group) for key, group in groups.items()]


async def without_reads(
    repository: Repository, episode_ids: Collection[str] | None
) -> list[Put | Delete]:
    """The writes that drop these episodes' reads or, with None, all."""
    rows = await repository.store.find(repository.scope, KIND)
    groups, writes = _parsed(rows), list[Put | Delete]()
    for row in rows:
        group = groups.get(row.id)
        if group is None or episode_ids is None:
            writes.append(Delete(KIND, row.id))
            continue
        kept = {key: read for key, read in group.files.items() if read[1] not in episode_ids}
        if len(kept) < len(group.files):
            group.files = kept
            writes.append(_put(row.id, group) if kept else Delete(KIND, row.id))
    return writes


def _parsed(rows: Iterable[Row]) -> dict[str, GroupReads]:
    groups = {}
    for row in rows:
        with suppress(ValidationError):  # the next read of that group replaces it
            groups[row.id] = GroupReads.model_validate_json(row.data or b"")
    return groups


def _put(key: str, group: GroupReads) -> Put:
    return Put(KIND, key, group.model_dump_json().encode())


def _file_id(path: str) -> str:
    return derived_id("f", path)
