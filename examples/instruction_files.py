"""What a thread is told by AGENTS.md files, and when. The model is scripted, so it needs no key.

python examples/instruction_files.py
"""

import os
import tempfile
from pathlib import Path

from arc import Arc
from arc.testing import ScriptedServer, call

RULES = {"AGENTS.md": "Report amounts in EUR.", "ledger/AGENTS.md": "These amounts are in cents."}
SCRIPT = {
    "What did": [call("Thread", action="Total the ledger"), "12.50 EUR"],
    "Total the ledger": [call("Read", path="ledger/may.csv"), "12.50 EUR"],
}

if __name__ == "__main__":
    with ScriptedServer(SCRIPT) as model, tempfile.TemporaryDirectory() as folder:
        os.environ["XDG_CONFIG_HOME"] = f"{folder}/config"  # leaves your real file out of this
        for name, text in {
            **RULES,
            "config/arc/AGENTS.md": "",
            "ledger/may.csv": "amount\n1250\n",
        }.items():
            Path(folder, name).parent.mkdir(parents=True, exist_ok=True)
            Path(folder, name).write_text(text)
        arc = Arc(
            api_key="scripted",
            base_url=model.url,
            workspace=folder,
            index="text",
            policy="rules",
            instructions=True,  # the default
        )
        arc.run_sync("What did we spend?")
        for step, request in enumerate(model.requests_for("Total the ledger"), 1):
            held = [name for name, text in RULES.items() if text in request.text]
            print(f"step {step} of the scripted thread had: {', '.join(held)}")
