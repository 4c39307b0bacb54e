"""What the Redis store adds to the conformance suite, against real servers."""

import asyncio
import contextlib
import re
import shutil
import subprocess
import sys
import time

import pytest
from redis import Redis

from arc._core.errors import ConfigError
from arc.stores import Append, ConflictError, Delete, ExpireLog, Put, RedisStore, StoreError
from arc.stores._open import open_store


@pytest.fixture
async def connect():
    opened = []

    def make(url, **options):
        opened.append(RedisStore(url, **options))
        return opened[-1]

    yield make
    for store in opened:
        await store.close()


@pytest.fixture
def admin(redis_url):
    with Redis.from_url(redis_url) as client:
        yield client


async def works(store):
    await store.commit("s", [Append("log", b"x")])
    return (await store.read("s", "log"))[-1] == b"x"


async def test_a_password_comes_from_the_url_and_is_never_repeated(start_redis, connect):
    server = start_redis("--requirepass", "s3/cr@t", "--unixsocket", "r.sock")
    address = f"127.0.0.1:{server.port}"
    assert await works(connect(f" REDIS://:s3%2Fcr%40t@{address} "))
    assert await works(connect(f"unix://{server.folder}/r.sock?password=s3%2Fcr%40t"))
    for credentials in ("", ":hunter2@", "me:hunter2@"):
        store = connect(f"redis://{credentials}{address}")
        with pytest.raises(StoreError, match="user name or password") as refusal:
            await works(store)
        assert "hunter2" not in f"{refusal.value} {store!r}"


async def test_tls_works_and_checks_the_certificate(start_redis, connect, tmp_path):
    if not shutil.which("openssl"):
        pytest.skip("openssl is not installed")
    key, certificate = str(tmp_path / "key.pem"), str(tmp_path / "cert.pem")
    make = "openssl req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -subj /CN=test"
    names = ["-addext", "subjectAltName=IP:127.0.0.1", "-keyout", key, "-out", certificate]
    subprocess.run([*make.split(), *names], check=True, capture_output=True)
    server = start_redis(
        *("--port", "0", "--tls-port", "{port}", "--tls-auth-clients", "no"),
        *("--tls-cert-file", certificate, "--tls-key-file", key, "--requirepass", "hunter2"),
    )
    url = f"rediss://:hunter2@127.0.0.1:{server.port}"
    assert await works(connect(f"{url}?ssl_ca_certs={certificate}"))
    with pytest.raises(StoreError, match="certificate verify failed") as refusal:
        await works(connect(url))
    assert "hunter2" not in str(refusal.value)


@pytest.mark.parametrize(
    "url",
    [
        "redis://:hunter2/x@db",
        "redis://me:12/hunter2@db",
        "redis://me:12?hunter2@db",
        "redis://me:12#hunter2@db",
        "redis://:[hunter2@db",
        "redis://:hunter2@db/arc",
        "redis://:hunter2@db?no_such_option=1",
        "redis://:hunter2@db?socket_timeout=soon",
        "redis:/:hunter2@db",
        "redis://",
        "unix://hunter2.sock",
    ],
)
def test_a_malformed_url_is_refused_without_its_password(url):
    with pytest.raises(ConfigError, match="not a usable Redis URL") as refusal:
        open_store(url, ".")
    assert "hunter2" not in str(refusal.value)


def test_a_missing_extra_and_sync_writes_name_their_remedies(monkeypatch):
    with pytest.raises(ConfigError, match="appendfsync always"):
        open_store("redis://db", ".", sync_writes=True)
    monkeypatch.setitem(sys.modules, "redis", None)
    with pytest.raises(ConfigError, match=r"arc-threads\[redis\]"):
        open_store("redis://db", ".")


async def test_a_commit_of_10000_writes_is_all_or_nothing(redis_url, connect):
    store = connect(redis_url)
    writes = [Put("k", f"{n:05}", b"x", {"odd": str(n % 2)}) for n in range(10_000)]
    with pytest.raises(ConflictError):
        await store.commit("s", [*writes, Put("k", "00000", b"", if_revision=0)])
    with pytest.raises(StoreError, match="not a number"):
        await store.commit("s", [writes[0], Put("k", "a", b"", order=float("nan"))])
    assert await store.find("s", "k") == []
    await store.commit("s", writes)
    found = await store.find("s", "k", ("odd", "1"))
    assert [row.id for row in found] == [write.id for write in writes[1::2]]


async def test_hundreds_of_callers_share_a_few_connections(redis_url, connect, admin):
    store = connect(redis_url)

    async def use(n):
        await store.commit("s", [Append(str(n), b"%d" % n)])
        return await store.read("s", str(n))

    assert await asyncio.gather(*map(use, range(600))) == [[b"%d" % n] for n in range(600)]
    assert len(admin.client_list()) <= 16 + 1


async def test_names_that_imitate_keys_stay_apart(redis_url, connect):
    store = connect(redis_url)
    pairs = [("a", "b:c"), ("a:b", "c"), ("a", "log1:c"), ("alog", "1:c"), ("1:a", ""), ("", "1:a")]
    for scope, name in pairs:
        data = repr((scope, name)).encode()
        await store.commit(scope, [Append(name, data), Put("k", name, data, {scope: name})])
    for scope, name in pairs:
        (row,) = await store.find(scope, "k", (scope, name))
        assert await store.read(scope, name) == [row.data] == [repr((scope, name)).encode()]


async def test_redis_itself_expires_a_log(redis_url, connect, admin):
    at = int(time.time()) + 3600
    writes = [Append("log", b"x"), ExpireLog("log", at), Append("log", b"y")]
    await connect(redis_url).commit("s", writes)
    assert admin.expiretime("arc-store:1:slog3:log") == at


async def test_a_newer_format_is_refused_and_left_unchanged(redis_url, connect, admin):
    admin.hset("arc-store:meta", "format", 99)
    with pytest.raises(StoreError, match=r"format 99.*Upgrade Arc"):
        await works(connect(redis_url))
    assert admin.dbsize() == 1


async def test_a_full_redis_refuses_whole_commits_and_still_deletes(redis_url, connect, admin):
    store = connect(redis_url)
    await store.commit("s", [Put("k", "a", b"1")])
    admin.config_set("maxmemory", 1)
    commits = (store.commit("s", [Delete("k", "a"), Append("log", b"x")]) for _ in range(3))
    for refusal in await asyncio.gather(*commits, return_exceptions=True):
        assert isinstance(refusal, StoreError) and "memory is full" in str(refusal)
    assert len(await store.find("s", "k")) == 1
    await store.commit("s", [Delete("k", "a")])
    assert await store.find("s", "k") == []


@contextlib.asynccontextmanager
async def through_a_proxy(server, on_request=bytes, on_reply=bytes):
    """A store whose traffic the two functions may change. One that gives None hangs up."""
    relays = []

    async def relay(source, sink, change):
        while (data := await source.read(65_536)) and (data := change(data)):
            sink.write(data)
        sink.close()

    async def serve(reader, writer):
        relays.append(asyncio.current_task())
        replies, requests = await asyncio.open_connection("127.0.0.1", server.port)
        await asyncio.gather(relay(reader, requests, on_request), relay(replies, writer, on_reply))

    async with await asyncio.start_server(serve, "127.0.0.1", 0) as proxy:
        store = RedisStore(f"redis://127.0.0.1:{proxy.sockets[0].getsockname()[1]}")
        try:
            await store.identity()
            yield store
        finally:
            await store.close()
            await asyncio.wait(relays)


async def test_a_commit_whose_reply_is_lost_is_applied_once(redis_server):
    to_lose = 0

    def lose(reply):
        nonlocal to_lose
        if not (to_lose and reply.startswith(b":")):
            return reply
        to_lose -= 1

    async with through_a_proxy(redis_server, on_reply=lose) as store:
        to_lose = 1
        lease = await store.acquire("s", "n", "me", 60)
        to_lose += 3
        commits = [[Append("log", b"%d" % n), Put("k", str(n), b"", {}, 0, 0)] for n in range(9)]
        await asyncio.gather(*(store.commit("s", writes, lease) for writes in commits))
        assert lease and to_lose == 0
        assert await store.read("s", "log") == [b"%d" % n for n in range(9)]


async def test_commits_keep_their_order_when_redis_misses_only_the_first(redis_server):
    """As when another client loads the script, after a restart, in the middle of a batch."""
    to_miss = 0

    def miss(request):
        nonlocal to_miss
        changed, count = re.subn(rb"[0-9a-f]{40}", b"0" * 40, request, count=1)
        if not (to_miss and count):
            return request
        to_miss -= 1
        return changed

    async with through_a_proxy(redis_server, on_request=miss) as store:
        to_miss, entries = 1, [b"1", b"2", b"3"]
        await asyncio.gather(*(store.commit("s", [Append("log", each)]) for each in entries))
        assert (await store.read("s", "log"), to_miss) == (entries, 0)


async def test_a_lease_outlasts_a_restart_longer_than_its_term(redis_server, connect):
    owner, rival = connect(redis_server.url), connect(redis_server.url)
    lease = await owner.acquire("s", "n", "owner", 2)
    redis_server.stop()
    waiting = asyncio.create_task(owner.commit("s", [Append("log", b"x")], lease))
    await asyncio.sleep(2)
    redis_server.start()
    assert await rival.acquire("s", "n", "rival", 60) is None
    await waiting
    assert await rival.read("s", "log") == [b"x"]
    await asyncio.sleep(2)
    assert await rival.acquire("s", "n", "rival", 60)


async def test_a_server_that_never_answered_is_not_waited_for(redis_server, connect):
    redis_server.stop()
    with pytest.raises(StoreError, match="Check that Redis is running"):
        await asyncio.wait_for(works(connect(redis_server.url, outage_seconds=600)), 30)


def test_a_loop_that_ends_finishes_its_commits_and_disconnects(redis_url, admin):
    store = RedisStore(redis_url)

    async def leave():
        task = asyncio.create_task(store.commit("s", [Append("log", b"x")]))
        await asyncio.sleep(0)
        return task

    asyncio.run(leave())
    assert asyncio.run(store.read("s", "log")) == [b"x"]
    while len(admin.client_list()) > 1:
        time.sleep(0.01)


@pytest.mark.parametrize(
    ("options", "expected"),
    [
        ("", []),
        ("--appendonly no", ["no persistence"]),
        ("--appendonly no --save 60 1", ["no append-only file"]),
        ("--maxmemory 1gb --maxmemory-policy volatile-lru", ["may evict"]),
        ("--appendonly no --user default on nopass ~* +@all -config", ["no append-only file"]),
        ("--user default on nopass ~arc-store:* +@all -@dangerous", ["does not let Arc read"]),
    ],
)
async def test_settings_that_can_lose_data_are_reported(start_redis, connect, options, expected):
    store = connect(start_redis(*options.split()).url)
    assert await works(store)
    for risk, words in zip(await store._risks(), expected, strict=True):
        assert words in risk
