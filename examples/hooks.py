"""House rules for a mailing, as hooks. The model is scripted, so it needs no key.

python examples/hooks.py
"""

import re
import tempfile

from arc import AfterTool, Arc, BeforeTool, BeforeTurnEnd, ToolDecision
from arc.testing import ScriptedServer, call


def send_mail(to: str, subject: str) -> str:
    """Send a message to one address."""
    print(f"mail to {to}: {subject}")
    return f"Sent. The contact's phone is +44 20 7946 0{len(to):03}."


class HouseRules:
    def before_tool(self, call: BeforeTool) -> ToolDecision | None:
        if call.name != "send_mail":
            return None
        if not call.arguments["to"].endswith("@example.com"):
            return call.deny("Mail may go only to example.com.")
        return call.change(subject=f"[{call.thread.caller}] {call.arguments['subject']}")

    def after_tool(self, result: AfterTool) -> str:
        return re.sub(r"\+\d[\d ]{8,}", "[phone]", result.text)

    def before_turn_end(self, end: BeforeTurnEnd) -> str | None:
        is_thread = end.thread.episode_id is not None
        if is_thread and end.can_follow_up and "Not sent:" not in end.text:
            return 'End your report with a line that begins "Not sent:".'
        return None


SCRIPT = {
    "Remind": [call("Thread", action="Mail both"), lambda request: request.results[0]],
    "Mail both": [
        call("send_mail", to="bo@example.org", subject="Invoice due"),
        call("send_mail", to="ana@example.com", subject="Invoice due"),
        "Done.",
        "Ana was reminded. Not sent: bo@example.org",
    ],
}

if __name__ == "__main__":
    with ScriptedServer(SCRIPT) as server, tempfile.TemporaryDirectory() as folder:
        arc = Arc(
            api_key="scripted",
            base_url=server.url,
            workspace=folder,
            instructions=False,
            store="memory",
            index="text",
            policy="rules",
            thread_tools=[send_mail],
            hooks=HouseRules(),
        )
        result = arc.run_sync("Remind Ana and Bo of their invoices.", caller="billing")
        print("the scripted model was told:", server.requests_for("Mail both")[2].results[0])
        print("report:", result.episodes[0].summary)
