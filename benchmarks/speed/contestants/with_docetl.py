"""DocETL with its defaults, which keep every reply in a cache on disk."""

import json
import os
import time
from importlib.util import find_spec
from pathlib import Path

from invoices import ACTION, GLOB, MODEL
from workload import KEY


def extract(url, folder, out, settings):
    # These are read on import. Without the last three, LiteLLM would download what it ships with.
    litellm = Path(find_spec("litellm").origin).parent
    os.environ.update(
        ANTHROPIC_API_KEY=KEY,
        ANTHROPIC_API_BASE=url,
        DOCETL_HOME_DIR=str(folder),
        LITELLM_LOCAL_MODEL_COST_MAP="True",
        LITELLM_LOCAL_ANTHROPIC_BETA_HEADERS="True",
        TIKTOKEN_CACHE_DIR=str(litellm / "litellm_core_utils" / "tokenizers"),
    )
    import docetl

    docetl.default_model = f"anthropic/{MODEL}"
    documents = [
        {"path": path.relative_to(folder).as_posix(), "text": path.read_text("utf-8")}
        for path in sorted(folder.glob(GLOB))
    ]
    prompt, schema = ACTION + "\n{{ input.text }}", {"number": "string", "total": "number"}
    found = docetl.from_list(documents).map(prompt=prompt, output={"schema": schema}).collect()
    rows = [(row["path"], {name: row[name] for name in schema}) for row in found]
    lines = (json.dumps({"item": path, **values}) + "\n" for path, values in rows)
    (folder / out).write_text("".join(lines), "utf-8")
    return rows, time.perf_counter()
