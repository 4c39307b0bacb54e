"""Where the scripts of earlier episodes are found, by a thread's tools and in its code."""

import re
from pathlib import Path

from arc._tools.private_folders import in_temporary_folder

MOUNT = "/episodes"
SCRIPT_ID = re.compile(r"[\w-]{1,100}", re.ASCII)  # the ids that can name a file
_NAMED = re.compile(rf"(?<![\w./-]){MOUNT}/({SCRIPT_ID.pattern})\.py\b", re.ASCII)
_ON_A_HOST = re.compile(r"(?<![\w./-])(?:/[\w.@+~-]+)*/arc-episodes-\d+/[0-9a-f]{16}\b")
_REPLACED = re.compile(r"""\.replace\(\s*(['"])([^'"\n]+)\1\s*,\s*(['"])([^'"\n]*)\3\s*\)""")
_MAX_CHARS = 1_000_000


def folders_home() -> Path:
    """Holds a folder for each running thread that has scripts."""
    return in_temporary_folder("episodes")


def as_mounted(text: str) -> str:
    """With `/episodes` in place of any thread's folder on a host, which ended with that thread."""
    if "arc-episodes-" not in text:
        return text
    return _ON_A_HOST.sub(MOUNT, re.sub(rf"{re.escape(str(folders_home()))}/\w+", MOUNT, text))


def ids_in(text: str) -> list[str]:
    """The episodes whose scripts a text names."""
    return list(dict.fromkeys(_NAMED.findall(as_mounted(text))))


def with_scripts(code: str, folder: Path | None) -> str:
    """The code and the scripts that it runs, as its `replace` calls leave them. Blocks.

    For guessing which files a command reads, where that cannot be observed.
    """
    texts, seen = [code], set[str]()
    for text in texts if folder else ():
        for episode_id in ids_in(text):
            if folder and episode_id not in seen and (folder / f"{episode_id}.py").is_file():
                seen.add(episode_id)
                script = (folder / f"{episode_id}.py").read_text("utf-8", "replace")
                for _, old, _, new in _REPLACED.findall(text):
                    script = script.replace(old, new)[:_MAX_CHARS]
                texts.append(script)
    return "\n".join(texts)
