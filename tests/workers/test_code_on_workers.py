"""An earlier episode's script, for a thread that runs on a worker."""

import re

from arc.testing import call


async def test_a_worker_makes_the_script_from_the_store(owner, start_worker, workspace):
    def run_it(request):
        path = re.search(r"^/\S+\.py", request.text, re.MULTILINE)[0]
        return call("Bash", command=f"python {path}")

    await start_worker()
    first = {"Go": [call("Thread", action="work"), "Done."]}
    first["work"] = [call("Bash", command="echo ran >> log.txt"), "ok"]
    [episode] = (await owner(first).run("Go")).episodes
    again = call("Thread", action="again", context_episode_ids=[episode.id])

    await owner({"Go": [again, "Done."], "again": [run_it, "ok"]}).run("Go")

    assert (workspace / "log.txt").read_text() == "ran\nran\n"
