"""Record a task, then replay it in another folder with no model. The first run is scripted."""

import tempfile
from pathlib import Path

from arc import Arc
from arc.testing import ScriptedServer, call

SCRIPT = {
    "Greet the team": [call("Thread", action="Write the greeting"), "The greeting is ready."],
    "Write the greeting": [call("Write", path="outputs/hello.txt", content="Hello"), "Written."],
}

with tempfile.TemporaryDirectory() as here, tempfile.TemporaryDirectory() as elsewhere:
    recording = Path(here, "greeting.json")
    with ScriptedServer(SCRIPT) as server:
        arc = Arc(
            workspace=here,
            record=recording,
            instructions=False,
            api_key="scripted",
            base_url=server.url,
        )
        result = arc.run_sync("Greet the team")
    print("recorded:", result.text, result.episodes[0].id, result.artifacts[0].path)

    result = Arc(workspace=elsewhere, replay=recording).run_sync()
    print("replayed:", result.text, result.episodes[0].id, result.artifacts[0].path)

    result = Arc(workspace=elsewhere, replay=recording, system_prompt="Be formal.").run_sync()
    print("changed:", result.error)
