"""Every scope of a store as one JSON value, and back."""

import asyncio
from collections import Counter
from collections.abc import Mapping
from typing import Any

from arc._core.errors import ConfigError
from arc._core.records import FORMAT_VERSION
from arc._core.repository import Repository
from arc._core.store import Store
from arc._facade.arguments import checked_id
from arc._facade.export import export_scope
from arc._facade.import_checks import check_version, checked_export, refusal
from arc._facade.importing import ImportReport, import_checked
from arc._tools.secrets import Masker


def is_whole_store(data: object) -> bool:
    return isinstance(data, Mapping) and "scopes" in data


async def export_store(store: Store, masker: Masker) -> dict[str, Any]:
    scopes = {name: Repository(store, name) for name in await store.scopes()}
    exports = {name: await export_scope(each, masker) for name, each in scopes.items()}
    return {"format_version": FORMAT_VERSION, "scopes": exports}


async def import_store(store: Store, data: Mapping[str, Any], masker: Masker) -> ImportReport:
    """Checks every scope before it writes the first. Each is then one transaction."""
    check_version(data)
    if not isinstance(data["scopes"], Mapping) or data.keys() - {"format_version", "scopes"}:
        raise refusal("it is not an object of `scopes`, as `arc export --all-scopes` prints")
    checked = []
    for name, export in data["scopes"].items():
        repository = Repository(store, str(name))
        try:
            checked_id("Nothing was imported: a scope's name", name)
            parsed = await asyncio.to_thread(checked_export, repository, export, masker)
        except ConfigError as error:
            raise ConfigError(f"{error} That is in the scope {name!r}.") from None
        checked.append((repository, parsed))
    imported, skipped = Counter[str](), Counter[str]()
    for repository, parsed in checked:
        report = await import_checked(repository, parsed)
        imported.update(report.imported)
        skipped.update(report.skipped)
    return ImportReport(imported=imported, skipped=skipped)
