"""`facealign check`, which on a CPU takes the accelerator's branches."""

import re

import pytest

from facealign_jax.cli import check
from facealign_jax.model.files import bundled_names


@pytest.mark.parametrize(
    ("flags", "count"),
    [(["--models", "osrd,learned", "--methods", "sdm"], 3), ([], len(bundled_names()) + 6)],
)
@pytest.mark.slow
def test_the_models_and_methods_pass(flags, count, cli):
    status, out, err = cli("check", *flags)
    assert (status, err) == (0, []), out
    assert len(re.findall(r"\d  ok$", out, re.MULTILINE)) == count


@pytest.mark.long
def test_a_mismatch_and_a_failed_run_are_reported(cli, monkeypatch):
    on_cpu = check.predict_on_cpu
    monkeypatch.setattr(
        check, "predict_on_cpu", lambda *a: (out := on_cpu(*a))._replace(points=out.points + 1)
    )
    status, out, _ = cli("check", "--models", "sdm", "--methods", "sdn")
    assert status == 1 and re.search(r"sdm +1\.41.*FAILED", out) and re.search("sdn: neither.*FAILED", out)
