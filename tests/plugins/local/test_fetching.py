import json
import signal
import subprocess
import sys
from importlib.metadata import entry_points
from pathlib import Path

import anyio
import pytest

from seamline import Agent, ConfigError, ModelError
from seamline_local import Local

KERNEL = str(Path(sys.executable).with_name("kernel"))


async def warm(name, **options):
    plugin = Local(**options)
    async with Agent("local", plugins=[plugin]) as agent:
        provider = (await agent.providers())["local"]
        await provider.warm(name)
        return await provider.list_models()


def start():
    Path("short.toml").write_text('model = "local:acme/tiny"\n[settings]\ntemperature = 0\nstop = ["xxxx"]\n')
    command = [KERNEL, "run", "-f", "short.toml", "--json", "Hi"]
    return subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.PIPE, text=True)


def stored(hub):
    return [file.name for file in hub.cache.rglob("*") if file.is_file() and file.suffix != ".lock"]


@pytest.fixture
async def gguf(hub, tmp_path):
    await warm("acme/tiny", cache_dir="elsewhere")
    hub.downloads.clear()
    return next((tmp_path / "elsewhere").glob("*/*.gguf")).read_bytes()


def test_the_entry_point_gives_the_plugin():
    assert entry_points(group="seamline.plugins")["local"].load() is Local


def test_describing_imports_nothing_heavy_and_fetches_nothing(hub):
    command = [sys.executable, "-X", "importtime", KERNEL, "describe", "-m", "local"]
    done = subprocess.run(command, capture_output=True, text=True, check=True)
    imported = {line.split("|")[-1].strip().split(".")[0] for line in done.stderr.splitlines()}
    assert "seamline_local" in imported
    assert not imported & {"xllamacpp", "numpy", "gguf", "huggingface_hub", "tqdm"}
    assert not hub.cache.exists()


async def test_a_model_is_fetched_once_with_a_progress_bar(hub, capfd):
    assert "acme/tiny" in await warm("acme/tiny")
    out, err = capfd.readouterr()
    assert out == ""
    assert "Fetching acme/tiny (model.safetensors): 100%" in err
    assert stored(hub) == ["model.gguf"]
    hub.repositories.clear()
    await warm("acme/tiny")
    assert capfd.readouterr() == ("", "")


async def test_a_failed_download_leaves_nothing_and_can_be_repeated(hub):
    hub.refused.add("model.safetensors")
    with pytest.raises(ModelError, match=r"Could not fetch acme/tiny.*run again"):
        await warm("acme/tiny")
    assert stored(hub) == []
    hub.refused.clear()
    assert "acme/tiny" in await warm("acme/tiny")


async def test_a_stalled_download_can_be_cancelled(hub):
    hub.flowing.clear()
    async with anyio.create_task_group() as group:
        group.start_soon(warm, "acme/tiny")
        assert await anyio.to_thread.run_sync(hub.halfway.wait, 60)
        group.cancel_scope.cancel()
    assert "model.gguf" not in stored(hub)
    hub.flowing.set()
    await warm("acme/tiny")
    assert stored(hub) == ["model.gguf"]


@pytest.mark.parametrize(("how", "status"), [(signal.SIGINT, 130), (signal.SIGKILL, -9)])
async def test_an_interrupted_download_leaves_nothing_broken(hub, how, status):
    hub.flowing.clear()
    process = start()
    assert hub.halfway.wait(60)
    process.send_signal(how)
    assert "Traceback" not in process.communicate(timeout=30)[1]
    assert process.returncode == status
    hub.flowing.set()
    await warm("acme/tiny")
    assert stored(hub) == ["model.gguf"]


def test_processes_that_start_together_download_once(hub):
    hub.flowing.clear()
    first = start()
    assert hub.halfway.wait(60)
    second = start()
    assert "Waiting for another process" in second.stderr.readline()
    hub.flowing.set()
    for process in first, second:
        assert json.loads(process.communicate(timeout=60)[0])["usage"]["output_tokens"] > 0
    assert hub.downloads.count("model.safetensors") == 1


@pytest.mark.parametrize(("suffix", "file"), [("", "t-Q4_K_M.gguf"), (":q8_0", "t-Q8_0.gguf"), (":t.gguf", "t.gguf")])
async def test_one_gguf_file_of_a_repository_is_chosen(hub, gguf, suffix, file):
    names = ["mmproj-Q4_K_M.gguf", "t-Q8_0.gguf", "t-Q4_K_M.gguf", "t.gguf"]
    hub.repositories["acme/ready"] = dict.fromkeys(names, gguf)
    assert f"acme/ready{suffix}" in await warm(f"acme/ready{suffix}")
    assert hub.downloads == [file]


async def test_a_damaged_file_is_named(hub, gguf):
    Path("cut.gguf").write_bytes(gguf[:-5000])
    with pytest.raises(ConfigError, match=r"cannot load .*cut\.gguf"):
        await warm("cut.gguf")
    for content in b"", gguf[:300], b"<html>" * 20:
        Path("cut.gguf").write_bytes(content)
        with pytest.raises(ConfigError, match="not a whole GGUF file"):
            await Agent("local:cut.gguf").run("Hi")


@pytest.mark.parametrize(
    ("name", "files", "message"),
    [
        ("acme/absent", {}, "does not serve acme/absent"),
        ("absent.gguf", {}, r"absent\.gguf does not exist"),
        ("../a/b", {}, "neither a GGUF file nor"),
        ("acme/tiny:Q2_K", {"t-Q8_0.gguf": b""}, r"no GGUF file for 'Q2_K'.*t-Q8_0\.gguf"),
        ("acme/tiny", {"t.gguf": b"<html>"}, "not a whole GGUF file"),
        ("acme/tiny", {"config.json": b'{"architectures": ["BertModel"]}'}, "architecture is BertModel.*-GGUF"),
        ("acme/tiny", {"model.safetensors": b"not weights"}, "malformed"),
    ],
)
async def test_an_unusable_model_is_refused_with_the_reason(hub, name, files, message):
    hub.repositories["acme/tiny"] |= files
    with pytest.raises(ConfigError, match=message):
        await warm(name)
    assert stored(hub) == []


async def test_an_unusable_cache_folder_is_named(hub):
    hub.cache.write_text("a file")
    with pytest.raises(ConfigError, match=r"Cannot store.*SEAMLINE_MODEL_CACHE"):
        await warm("acme/tiny")
