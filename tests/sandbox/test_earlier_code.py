"""An earlier episode's script, in each kind of sandbox. The model is scripted."""

import re

from arc._tools.episode_scripts import folders_home
from arc.testing import call

JANUARY = [
    call("WriteSandbox", path="total.py", content="print(sum(map(int, open('jan.txt'))))\n"),
    call("Bash", command="python total.py > /outputs/jan.out"),
    "ok",
]


async def test_a_script_is_mounted_read_only_and_can_be_read_and_adapted(
    make_arc, server, workspace, backend
):
    (workspace / "jan.txt").write_text("1\n2\n")
    (workspace / "feb.txt").write_text("30\n40\n")
    arc = make_arc({"": JANUARY}, sandbox=backend)
    [january] = (await arc.run("January", direct=True)).episodes
    path = f"/episodes/{january.id}.py"
    server.script = {
        "Go": [call("Thread", action="again", context_episode_ids=[january.id]), "done"],
        "again": [
            call("Read", path=path),
            call("Bash", command=f"echo x >> {path}"),
            call("Bash", command=f"sed s/jan/feb/g {path} | python -"),
            "ok",
        ],
    }

    [february] = (await arc.run("Go")).episodes

    first, read, *_ = server.requests_for("again")
    assert re.search(rf"{path}: .*wrote outputs/jan.out", first.text)
    assert "_bash('python total.py" in read.results[0]
    assert [each.is_error for each in february.tool_calls] == [False, True, False]
    assert (workspace / "outputs/feb.out").read_text() == "70\n"
    assert not list(folders_home().glob(f"*/{january.id}.py"))
