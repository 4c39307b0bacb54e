import random
from datetime import UTC, datetime, timedelta

import pytest

from arc._core.errors import ConfigError
from arc._core.records import Episode, LongTermMemory, SessionMemo
from arc._core.repository import Repository
from arc.stores import MemoryStore
from arc.stores._open import open_index

KINDS = ("episode", "memo", "memory")


def day(n):
    return datetime(2024, 3, 1, tzinfo=UTC) + timedelta(days=n - 1)


def episode(id, summary, on=1, **fields):
    return Episode(id=id, summary=summary, created_at=day(on), **fields)


@pytest.fixture
def repo(sqlite):
    return Repository(sqlite, "s")


@pytest.fixture
async def index(sqlite):
    index = open_index(sqlite, "text")
    yield index
    await index.close()


async def found(index, query, kinds=KINDS):
    return [hit.id for hit in await index.search("s", query, 10, kinds)]


async def test_an_answer_is_found_by_the_question_before_it(repo, index):
    texts = ["hello", "which database do we use?", "postgres", "fine", "good", "bye"]
    await repo.episodes.add(*(episode(t, t, session_id="a", index=n) for n, t in enumerate(texts)))
    ids = await found(index, "database")
    assert set(ids[:2]) == {texts[1], "postgres"}
    assert "bye" not in ids


async def test_an_episode_is_found_by_a_parent_that_was_stored_later(repo, index):
    await repo.episodes.add(episode("child", "fixed it", parent_episode_ids=["parent"]))
    assert await found(index, "parser") == []
    await repo.episodes.add(episode("parent", "the parser crashes"))
    assert await found(index, "parser") == ["parent", "child"]


@pytest.mark.parametrize("query", ["rows in sales.csv", "Sales rows", "how many rows did Ada see?"])
async def test_naming_a_file_or_a_person_favours_records_about_it(repo, index, query):
    await repo.episodes.add(
        episode("about", "Ada: 90 rows", files_read=["data/sales.csv"]),
        episode("other", "Bob: 80 rows", on=2, files_read=["data/costs.csv"]),
    )
    assert await found(index, query) == ["about", "other"]


@pytest.mark.parametrize("date", ["2024-03-05", "5 March 2024", "March 5th, 2024", "5 mar"])
async def test_naming_a_date_favours_records_of_that_day(repo, index, date):
    await repo.episodes.add(*(episode(f"d{n}", "deployed", on=n) for n in (1, 5, 7, 40)))
    assert (await found(index, f"what was deployed on {date}?"))[:2] == ["d5", "d7"]


async def test_of_near_identical_statements_the_newer_comes_first(repo, index):
    await repo.episodes.add(
        episode("old", "The billing service listens on port 80"),
        episode("new", "The billing service now listens on port 81", on=2),
        episode("other", "The search service now listens on port 81", on=3),
    )
    assert await found(index, "billing port") == ["new", "old", "other"]


async def test_a_superseded_finding_ranks_below_the_current_memory(repo, index):
    old = "The billing port is 80"
    await repo.episodes.add(episode("e", old))
    await repo.memos.add(SessionMemo(id="m", content=old))
    sources = {"source_episode_ids": ["e"], "source_memo_ids": ["m"]}
    await repo.memories.add(
        LongTermMemory(id="first", content=old, superseded_by="second", **sources),
        LongTermMemory(id="second", content="It moved to 81", superseded_by="now"),
        LongTermMemory(id="now", content="After a clash, billing moved to 82"),
        LongTermMemory(id="retired", content="billing port", valid_to=day(2)),
    )
    best, *rest = await found(index, "billing port")
    assert (best, set(rest)) == ("now", {"e", "m"})


@pytest.mark.parametrize(
    ("query", "text"),
    [("break", "it broke"), ("configuration", "the config"), ("retry", "set maxRetryCount")],
)
async def test_other_forms_of_a_word_match(repo, index, query, text):
    await repo.episodes.add(episode("a", text), episode("b", "unrelated"))
    assert await found(index, query) == ["a"]


async def test_an_index_kept_up_to_date_ranks_as_a_new_one_does(repo, index):
    rng, words = random.Random(0), ["red", "green", "blue", "port", "rows", "why?"]
    for step in range(60):
        name = f"e{rng.randrange(15)}"
        if rng.random() < 0.25:
            await repo.commit([repo.episodes.remove(name)])
        else:
            links = {"session_id": rng.choice("ab"), "parent_episode_ids": [f"e{step % 15}"]}
            await repo.episodes.add(episode(name, " ".join(rng.sample(words, 3)), step, **links))
        await found(index, "red")
    other = open_index(repo.store, "text")
    for word in words:
        assert await other.search("s", word, 20, KINDS) == await index.search("s", word, 20, KINDS)
    await other.close()


async def test_purging_leaves_no_rewritten_text_in_the_open_files(repo, index, sqlite):
    await repo.episodes.add(episode("e", "Zanzibar: a secret", files_read=["zanzibar.csv"]))
    assert await found(index, "zanzibar") == ["e"]
    await repo.episodes.add(episode("e", "removed"))
    await index.purge("s")
    files = b"".join(path.read_bytes() for path in sqlite.folder.glob("index.db*"))
    assert b"removed" in files
    assert b"zanzibar" not in files.lower()


@pytest.mark.parametrize(("setting", "hint"), [("chrome", "chroma"), ("ftp://a:pw@b", "this URL")])
def test_an_unknown_index_is_refused(setting, hint):
    with pytest.raises(ConfigError, match=hint) as error:
        open_index(MemoryStore(), setting)
    assert "pw" not in str(error.value)
