"""The one HTML document, which holds its own style and script, and how data is encoded for it."""

import base64
import hashlib
import json
from importlib.resources import files

from pydantic_core import to_jsonable_python

from arc._tools.secrets import Masker

# Joined into one module, in this order.
_SCRIPTS = (
    *("dom", "format", "data", "state", "markdown", "files"),
    *("cell", "grid", "batch", "figures", "code", "feedback"),
    *("timeline", "questions", "task", "trace", "episode"),
    *("lineage", "forgetting", "memory", "app"),
)
_STYLES = ("style", "files", "task")


def encoded(value: object, masker: Masker) -> str:
    """Masked JSON, which no text in it can break out of a script element."""
    plain = masker.mask_json(to_jsonable_python(value, inf_nan_mode="null"))
    return json.dumps(plain, separators=(",", ":")).replace("<", "\\u003c")


def document(snapshot: str | None = None) -> str:
    """With a `snapshot` of encoded pages, the document shows those and can reach no server."""
    style = "\n".join(_part(f"{name}.css") for name in _STYLES)
    script = "\n".join(_part(f"{name}.js") for name in _SCRIPTS)
    policy = (
        f"default-src 'none'; script-src {_hash(script)}; style-src {_hash(style)}; img-src data:; "
        "base-uri 'none'; form-action 'none'; require-trusted-types-for 'script'"
    )
    return _part("index.html").format(
        policy=policy if snapshot else f"{policy}; connect-src 'self'",
        style=style,
        script=script,
        snapshot=snapshot or "null",
    )


def _part(name: str) -> str:
    return files(__package__).joinpath("page", name).read_text("utf-8")


def _hash(text: str) -> str:
    return f"'sha256-{base64.b64encode(hashlib.sha256(text.encode()).digest()).decode()}'"
