"""The benchmark's method. No test here depends on a time."""

import numpy as np
import pytest

from facealign_jax.evaluation import speed
from facealign_jax.evaluation.speed import Contender


def test_each_aligner_runs_whole_loops_and_its_preparation_is_not_timed(portrait_points, monkeypatch):
    calls, clock = [], [0.0]
    monkeypatch.setattr(speed.time, "perf_counter", lambda: clock[0])

    def contender(name, seconds):
        def align(image, box):
            calls.append(name)
            clock[0] += seconds
            return portrait_points

        def prepare(image):
            clock[0] += 1
            return image

        return Contender(align, prepare)

    faces = speed.TimedFaces(np.zeros((3, 8, 8)), np.zeros((3, 4)), np.stack([portrait_points] * 3))
    race = speed.race(contender("a", 0.003), contender("d", 0.002), faces)
    assert "".join(calls) == "aaaddd" * 5
    assert race == pytest.approx((3, 2, 1.5, 0, 0))
