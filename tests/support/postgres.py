"""A PostgreSQL server of the tests' own: on loopback, with a password, and free to be stopped and started again.

with postgres.server() as server:
    url = server.database()  # a fresh one each time
    server.restart()
"""

import itertools
import os
import pwd
import secrets
import shutil
import signal
import subprocess
import tempfile
import time
from contextlib import contextmanager
from pathlib import Path

import psycopg
import pytest

from support.programs import find, free_port

USER = "seamline"


class Server:
    def __init__(self, folder, settings):
        self.port, self.password, self.log = free_port(), f"pw{secrets.token_hex(8)}", folder / "log"
        self._folder, self._process, self._names = folder, None, itertools.count(1)
        self._settings = {
            "listen_addresses": "127.0.0.1",
            "port": self.port,
            "unix_socket_directories": "",
            "shared_buffers": "32MB",
            "dynamic_shared_memory_type": "mmap",
            "timezone": "GMT",  # the one zone that needs no file
            "log_timezone": "GMT",
            "fsync": "off",  # commits still outlive the server's crash, though not the machine's
            **settings,
        }
        self._account = {}
        if os.geteuid() == 0:  # PostgreSQL refuses to run as root
            nobody = pwd.getpwnam("nobody")
            self._account = {"user": nobody.pw_uid, "group": nobody.pw_gid, "extra_groups": []}
            os.chown(folder, nobody.pw_uid, nobody.pw_gid)
        self._programs = self._within_reach(find("postgres").resolve().parent)
        (folder / "password").write_text(self.password)
        (folder / "password").chmod(0o644)
        options = f"-D data -U {USER} --pwfile password -A scram-sha-256 -E UTF8 --no-locale --no-sync"
        if self._spawn(self._programs / "initdb", *options.split()).wait():
            self._fail()

    def url(self, database="postgres", *, user=USER, password=None, port=None):
        return f"postgresql://{user}:{password or self.password}@127.0.0.1:{port or self.port}/{database}"

    def database(self):
        """The URL of a new, empty database."""
        name = f"test_{next(self._names)}"
        self.execute(f"CREATE DATABASE {name} STRATEGY FILE_COPY")
        return self.url(name)

    def execute(self, query, values=None, *, url=None):
        """Run SQL as the superuser, or as `url` says, and return the rows, if any."""
        with psycopg.connect(url or self.url(), autocommit=True) as db:
            cursor = db.execute(query, values)
            return None if cursor.description is None else cursor.fetchall()

    def start(self):
        """Returns once it takes connections, always on the same port."""
        settings = [f"--{name}={value}" for name, value in self._settings.items()]
        self._process = self._spawn(self._programs / "postgres", "-D", "data", *settings)
        deadline = time.monotonic() + 90
        while True:
            try:
                self.execute("SELECT 1")
                return
            except psycopg.OperationalError:
                if self._process.poll() is not None or time.monotonic() > deadline:
                    self._fail()
                time.sleep(0.03)

    def stop(self, *, crash=False):
        """Cut off all clients. With `crash` nothing is tidied up, so the next start recovers from the log."""
        if self._process:
            self._process.send_signal(signal.SIGQUIT if crash else signal.SIGINT)
            self._process.wait()
            self._process = None

    def restart(self, *, crash=False):
        self.stop(crash=crash)
        self.start()

    def _spawn(self, *command):
        with self.log.open("ab") as output:
            return subprocess.Popen(
                command,
                cwd=self._folder,
                env={"PATH": os.defpath, "TZ": "GMT"},
                stdin=subprocess.DEVNULL,
                stdout=output,
                stderr=output,
                start_new_session=True,
                **self._account,
            )

    def _within_reach(self, programs):
        """The folder of the programs, or of a copy if the server's account may not enter the checkout."""
        try:
            self._spawn(programs / "postgres", "--version").wait()
        except PermissionError:
            unused = shutil.ignore_patterns("*.a", "terminfo", "doc", "man", "locale")
            copy = self._folder / "programs"
            for part in ("bin", "lib", "share"):
                shutil.copytree(programs.parent / part, copy / part, symlinks=True, ignore=unused)
            for path in (copy, *copy.rglob("*")):
                os.chown(path, self._account["user"], self._account["group"], follow_symlinks=False)
            return copy / "bin"
        return programs

    def _fail(self):
        pytest.fail(f"PostgreSQL did not start:\n{self.log.read_text(errors='replace')[-3000:]}")


def _memory(folder="/dev/shm"):
    """If it has room and may hold programs: deleting thousands of small files from a busy disk takes seconds."""
    roomy = os.access(folder, os.W_OK) and shutil.disk_usage(folder).free > 2e9
    return folder if roomy and not os.statvfs(folder).f_flag & os.ST_NOEXEC else None


@contextmanager
def server(**settings):
    """A running `Server`, with these settings of postgresql.conf. It leaves nothing behind."""
    # Not under pytest's tmp_path, which only its owner may enter.
    parent = None if "fsync" in settings else _memory()  # whoever sets fsync is measuring the disk
    with tempfile.TemporaryDirectory(prefix="seamline-postgres-", dir=parent) as folder:
        running = Server(Path(folder), settings)
        try:
            running.start()
            yield running
        finally:
            running.stop(crash=True)
