import logging
import socket
import traceback

import pytest

from seamline import Agent, ConfigError, JournalError
from seamline.entries import Recorded
from seamline.journal import Letter
from seamline.testing import ScriptedModel
from seamline_postgres import Postgres, PostgresJournal
from support.forked import kernel

SECRET = "hunter2xyz"


@pytest.fixture
def anyio_backend():
    return "asyncio"


async def refusal(kind=JournalError, **options):
    with pytest.raises(kind) as raised:
        async with PostgresJournal(**options):
            pass
    assert SECRET not in "".join(traceback.format_exception(raised.value))
    return str(raised.value)


@pytest.fixture
def closed_port():
    with socket.socket() as bound:
        bound.bind(("127.0.0.1", 0))
        yield bound.getsockname()[1]


@pytest.mark.parametrize(
    "form",
    [
        "postgresql://seamline:{password}@127.0.0.1:{port}/postgres",
        "postgres://seamline@127.0.0.1:{port}/postgres?password={password}",
        "host=127.0.0.1 port={port} dbname=postgres user=seamline password='{password}'",
    ],
)
async def test_an_unreachable_server_and_a_wrong_password(server, closed_port, form, caplog):
    caplog.set_level(logging.DEBUG)
    caplog.set_level(logging.DEBUG, "psycopg")
    unreachable = await refusal(url=form.format(password=SECRET, port=closed_port))
    assert f"port={closed_port}" in unreachable
    assert "Check that the server is running" in unreachable
    assert "Check the user and the password" in await refusal(url=form.format(password=SECRET, port=server.port))
    assert SECRET not in caplog.text


async def test_a_url_that_would_spill_its_password_is_refused_unseen(closed_port):
    here = f"127.0.0.1:{closed_port}"
    for url in [
        f"postgresql://u:a@{SECRET}@{here}/d",
        f"postgresql://u:1/{SECRET}@{here}/d",
        f"postgresql://u:{SECRET}%zz@{here}/d",
        f"postgresql://127.0.0.1:{SECRET}",
        f"postgresql+psycopg://u:{SECRET}@{here}/d",
        f"postgresql://u:{SECRET}\udc9f@{here}/d",
        f"host=127.0.0.1 port={closed_port} password=a {SECRET}",
        f"host=127.0.0.1 port={closed_port} password='{SECRET}",
        "",
    ]:
        with pytest.raises(ConfigError, match="is malformed") as raised:
            PostgresJournal(url)
        assert SECRET not in "".join(traceback.format_exception(raised.value))


@pytest.mark.parametrize("bad", [{"namespace": 'a"; --'}, {"lease_seconds": float("nan")}, {"pool_size": 0}])
async def test_bad_options_are_named(place, bad):
    assert next(iter(bad)) in await refusal(ConfigError, **place | bad)


async def test_a_missing_database_and_a_wrong_encoding(server):
    assert "Create the database" in await refusal(url=server.url("nowhere"))
    server.execute("CREATE DATABASE latin TEMPLATE template0 ENCODING 'LATIN1' STRATEGY FILE_COPY")
    assert "ENCODING 'UTF8'" in await refusal(url=server.url("latin"))


async def test_missing_rights_are_named_and_the_stated_ones_suffice(server, place, sql):
    sql(f"CREATE ROLE clerk LOGIN PASSWORD '{SECRET}'")
    theirs, schema = place | {"url": server.url(user="clerk", password=SECRET)}, place["namespace"]
    assert "lacks a right" in await refusal(**theirs)
    sql(f"CREATE SCHEMA {schema}")
    assert "lacks a right" in await refusal(**theirs)
    async with PostgresJournal(**place):
        assert "lacks a right" in await refusal(**theirs)
    sql(f"GRANT USAGE ON SCHEMA {schema} TO clerk; GRANT SELECT ON ALL TABLES IN SCHEMA {schema} TO clerk")
    agent = Agent(ScriptedModel(["Hello."]), plugins=[Postgres(**theirs), "budget"])
    with pytest.raises(JournalError, match="lacks a right"):
        await agent.run("Hi.")
    sql(f"GRANT INSERT, UPDATE, DELETE ON ALL TABLES IN SCHEMA {schema} TO clerk")
    assert (await agent.run("Hi.")).output == "Hello."


async def test_a_newer_or_foreign_schema_is_refused_untouched(place, sql):
    tables = "SELECT relname, xmin::text FROM pg_class WHERE relnamespace = current_schema()::regnamespace ORDER BY 1"
    sql(f"CREATE SCHEMA {place['namespace']}; CREATE TABLE orders (id integer)")
    assert "holds other tables" in await refusal(**place)
    sql("CREATE TABLE seamline_format AS SELECT 3 AS version")
    before = sql(tables)
    assert "has format 3, and this version reads up to 2" in await refusal(**place)
    assert (sql(tables), len(before), sql("TABLE seamline_format")) == (before, 2, [(3,)])


async def test_any_name_is_kept_and_damage_is_noticed(place, sql):
    async with PostgresJournal(**place) as journal:
        for name in ("a\0\udc9f\\0000", "😀" * 200):
            lease = await journal.acquire(name, name)
            await lease.append(name, 0, [Recorded("test", "note", n) for n in range(3)])
            await journal.annotate(name, name, {name: name})
            assert (await journal.post(name, name, Letter("cancel", name, key=name))).key == name
            assert [(info.session_id, info.metadata) for info in await journal.sessions(name)] == [(name, {name: name})]
        sql("UPDATE entries SET body = '{}' WHERE place = 2")
        with pytest.raises(JournalError, match="cannot read"):
            await journal.read(name, name)
        sql("DELETE FROM entries WHERE place = 1")
        with pytest.raises(JournalError, match="are missing"):
            await journal.read(name, name)
    with pytest.raises(JournalError, match="is closed"):
        await journal.read("", "s")


def test_no_command_shows_or_stores_the_password(server, place, sql, tmp_path):
    (tmp_path / "script.py").write_text(
        "from seamline import Plugin, hookimpl\nfrom seamline.testing import ScriptedModel\n"
        "class Script(Plugin):\n    @hookimpl\n    def models(self):\n"
        "        return {'script': ScriptedModel(['Hello.'])}\n"
    )
    keywords = f"host=127.0.0.1 port={server.port} dbname=postgres user=seamline password={server.password}"
    (file := tmp_path / "shop.toml").write_text(
        f'model = "script"\n[plugins."script:Script"]\n[plugins.postgres]\nurl = "{keywords}"\n'
        f'namespace = "{place["namespace"]}"\n'
    )
    wrong = server.url(password=SECRET)
    for status, *words in [
        (0, "describe", "--json"),
        (0, "run", "--debug", "Hi."),
        (0, "run", "--set", f"postgres.url={place['url']}", "Hi."),
        (1, "run", "--debug", "--json", "--set", f"postgres.url={wrong}", "Hi."),
        (2, "runs", "list", "--debug", "--set", f"postgres.url=x{wrong}"),
    ]:
        done = kernel(*words, "-f", file)
        assert done.returncode == status, done.stderr
        assert not any(secret in done.stdout + done.stderr for secret in (server.password, SECRET))
    assert sql("SELECT count(*) > 5, bool_or(strpos(body, %s) > 0) FROM entries", [server.password]) == [(True, False)]
