"""The launchers, with stand-ins for the clusters' commands, and what installing needs."""

import importlib.metadata
import importlib.util
import json
import os
import signal
import subprocess
import sys
import types

import jax
import pytest
from helpers import PORTRAIT, PREDICT, ROOT, start_command

from facealign_jax.cli.process import choose_platform, join_hosts


def run_recipe(name, arguments, commands, folder, **environment):
    for command, script in commands.items():
        (folder / command).write_text(f"#!/usr/bin/env bash\n{script}\n")
        (folder / command).chmod(0o755)
    environment = os.environ | environment | {"PATH": f"{folder}:{os.environ['PATH']}"}
    return subprocess.check_output(
        ["bash", ROOT / "launch" / name, *arguments], env=environment, cwd=folder, text=True
    )


@pytest.mark.skipif(jax.default_backend() != "cpu", reason="needs a machine without an accelerator")
@pytest.mark.parametrize("flags", [[], ["--platform", "gpu"], ["--platform=tpu"]])
def test_the_launcher_refuses_to_train_on_the_cpu(flags, toy_faces, tmp_path):
    command = [sys.executable, ROOT / "launch/train.py", *flags, "--config=sdm:smoke", f"--data={toy_faces}"]
    done = subprocess.run([*command, f"--workdir={tmp_path}/run"], capture_output=True, text=True)
    assert (done.returncode, len(done.stderr.splitlines())) == (1, 1) and "JAX has no" in done.stderr
    assert not (tmp_path / "run").exists()


@pytest.mark.parametrize(("resolved", "address"), [("127.0.1.1", "192.0.2.7"), ("192.0.2.9", "192.0.2.9")])
def test_slurm_gives_the_coordinator_a_routable_address(resolved, address, tmp_path):
    commands = {"scontrol": "echo a; echo b", "getent": f"echo {resolved} STREAM a", "srun": 'echo "$@"'}
    commands["hostname"] = "echo fe80::1 192.0.2.7"
    out = run_recipe("slurm.sh", "cdw", commands, tmp_path, SLURM_JOB_NODELIST="a,b", SLURM_JOB_ID="5")
    assert f"--coordinator {address}:20005 " in out


def test_tpu_workers_get_a_newer_python_once(tmp_path):
    venv = tmp_path / "facealign-jax/.venv-tpu"
    (venv / "bin").mkdir(parents=True)
    commands = {
        "gcloud": 'if [ "$4" = describe ]; then echo 192.0.2.7; else bash -c "${@: -1}"; fi',
        "python3": 'echo "$@"',
        venv / "bin/python": 'printf "%s\\n" "$@"',
    }
    first, second = (
        run_recipe("tpu.sh", ["t", "z", "sdm", "my data; ls", "w"], commands, tmp_path) for _ in "12"
    )
    assert "--python 3.12" in first and "--python" not in second
    assert "my data; ls" in second.splitlines()


@pytest.mark.parametrize("address", [None, "127.0.0.2:9"])
def test_the_coordinator_listens_where_it_is_told(address, monkeypatch):
    calls = []
    monkeypatch.setattr(jax.distributed, "initialize", lambda *_, **named: calls.append(named))
    monkeypatch.setattr(signal, "signal", lambda *_: None)
    monkeypatch.setenv("JAX_COORDINATOR_BIND_ADDRESS", address or "")
    join_hosts(False, "127.0.0.1:9", 2, 0)
    assert [call["coordinator_bind_address"] for call in calls] == [address or "127.0.0.1:9"]


@pytest.mark.parametrize(
    ("flags", "detection"), [(["--processes=2", "--process=1"], "deactivate"), (["--cluster"], None)]
)
def test_only_a_cluster_is_detected_and_no_run_of_several_processes_caches_its_programs(
    flags, detection, cli, monkeypatch, tmp_path
):
    calls, settings = [], {}
    monkeypatch.setattr(jax.distributed, "initialize", lambda *_, **named: calls.append(named))
    monkeypatch.setattr(signal, "signal", lambda *_: None)
    monkeypatch.setattr(jax.config, "update", settings.__setitem__)
    monkeypatch.setattr("facealign_jax.cli.train.train", lambda *_, **named: None)
    monkeypatch.delenv("JAX_COMPILATION_CACHE_DIR", raising=False)
    arguments = ("--config=sdm", "--data=faces", f"--workdir={tmp_path}", "--coordinator=127.0.0.1:9")
    assert cli("train", *arguments, *flags)[0] == 0
    assert calls[0]["cluster_detection_method"] == detection
    assert settings == {"jax_compilation_cache_dir": None}


def test_a_gpu_may_be_any_makers(monkeypatch):
    settings = {}
    monkeypatch.setattr(jax.config, "update", settings.__setitem__)
    choose_platform("gpu")
    assert settings == {"jax_platforms": ""}


@pytest.mark.parametrize("has_opencv", [False, True])
@pytest.mark.parametrize("path", sorted(ROOT.glob("notebooks/*.ipynb")), ids=lambda path: path.stem)
def test_a_notebook_keeps_colabs_jax_and_ends_with_one_opencv(path, has_opencv, monkeypatch):
    cell = next(cell for cell in json.loads(path.read_text())["cells"] if cell["cell_type"] == "code")
    commands, files = [], types.SimpleNamespace(upload=lambda: ["a.whl"])
    with monkeypatch.context() as patch:
        patch.setitem(sys.modules, "google.colab", types.SimpleNamespace(files=files))
        patch.setattr(importlib.util, "find_spec", lambda name: (name == "cv2" and has_opencv) or None)
        patch.setattr(subprocess, "run", lambda command, check: commands.append(command))
        exec("".join(cell["source"]), {})
    assert f"jax=={importlib.metadata.version('jax')}" in commands[1]
    assert any("opencv" in need for need in commands[1]) != has_opencv


@pytest.mark.long
def test_a_torn_entry_of_the_compile_cache_is_replaced(tmp_path, monkeypatch):
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path))
    first = start_command(*PREDICT, PORTRAIT).communicate()
    largest = max(tmp_path.rglob("*-cache"), key=lambda path: path.stat().st_size)
    largest.write_bytes(largest.read_bytes()[:100])
    assert start_command(*PREDICT, PORTRAIT).communicate() == first and first[0]
    assert largest.stat().st_size > 1000
