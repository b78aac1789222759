"""Running the real `kernel` command, and installing made-up distributions for it to find."""

import json
import os
import pty
import select
import subprocess
import sys
import textwrap
import time
from pathlib import Path

KERNEL = str(Path(sys.executable).with_name("kernel"))


def kernel(*arguments, cwd=None, stdin="", **environment):
    done = subprocess.run(
        [KERNEL, *map(str, arguments)],
        cwd=cwd,
        input=stdin,
        capture_output=True,
        text=True,
        env={**os.environ, **environment},
        timeout=120,
    )
    done.json = json.loads(done.stdout) if "--json" in arguments else None
    return done


class Terminal:
    """The command on a pseudo-terminal."""

    def __init__(self, *arguments, cwd=None):
        self.fd, other = pty.openpty()
        self.process = subprocess.Popen(
            [KERNEL, *map(str, arguments)], cwd=cwd, stdin=other, stdout=other, stderr=other
        )
        os.close(other)
        self.screen = ""

    def _read(self):
        try:
            data = os.read(self.fd, 65536) if select.select([self.fd], [], [], 0.1)[0] else b""
        except OSError:
            return False
        self.screen += data.decode(errors="replace")
        return True

    def expect(self, text):
        deadline = time.monotonic() + 60
        while text not in self.screen:
            assert self._read() and time.monotonic() < deadline, f"{text!r} never came:\n{self.screen}"

    def type(self, text):
        os.write(self.fd, text.encode())

    def finish(self):
        deadline = time.monotonic() + 60
        while self._read():
            assert time.monotonic() < deadline, self.screen
        os.close(self.fd)
        return self.process.wait(10)


def install(site, name, source, **groups):
    """Lay out a distribution in `site` as pip would. Each group maps entry-point names to the module's attributes."""
    module = name.replace("-", "_")
    (info := site / f"{module}-1.2.3.dist-info").mkdir(parents=True)
    (site / f"{module}.py").write_text(textwrap.dedent(source))
    (info / "METADATA").write_text(f"Metadata-Version: 2.1\nName: {name}\nVersion: 1.2.3\n")
    sections = [
        f"[seamline.{group}]\n" + "".join(f"{key} = {module}:{target}\n" for key, target in points.items())
        for group, points in groups.items()
    ]
    (info / "entry_points.txt").write_text("\n".join(sections))


def wait_for(condition):
    deadline = time.monotonic() + 60
    while not condition():
        assert time.monotonic() < deadline, "the condition never came true"
        time.sleep(0.01)
