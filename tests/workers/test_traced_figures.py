"""Figures of threads that run on a worker."""

from arc.testing import call


async def test_a_figure_is_traced_from_one_workers_thread_to_the_next(owner, start_worker):
    await start_worker()
    both = "4711 and 8123"
    script = {
        "Go": [call("Thread", action="work"), call("Thread", action=f"say {both}"), both],
        "work": [call("Bash", command="echo $((4700 + 11))"), "ok"],
        f"say {both}": [both],
    }
    result = await owner(script).run("Go")
    first, second = result.episodes
    for figures in (result.figures, second.figures):
        sources = [(figure.status, figure.episode_id) for figure in figures]
        assert sources == [("observed", first.id), ("unverified", None)]
