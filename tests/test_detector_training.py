import json
import shutil

import chex
import cv2
import numpy as np
import pytest
from helpers import PORTRAIT_BOX, final_error, finish, start_command

import facealign_jax as fa
from facealign_jax.detector.networks import CROP_PX, upright_crop
from facealign_jax.training.pictures import Picture, Pictures, read_boxed_photos
from facealign_jax.training.scenes import Scenes


@pytest.fixture(scope="module")
def photos(tmp_path_factory, scene):
    """Ten copies of the portrait with their boxes, and a folder of backgrounds."""
    folder, rng, lines = tmp_path_factory.mktemp("photos"), np.random.default_rng(0), ["image,x0,y0,x1,y1"]
    (folder / "backgrounds").mkdir()
    for index in range(10):
        cv2.imwrite(str(folder / f"{index}.png"), scene[index:, :, ::-1])
        lines.append(",".join(map(str, [f"{index}.png", *PORTRAIT_BOX / 2 - [0, index, 0, index]])))
        clutter = cv2.resize(rng.integers(0, 256, (20, 20, 3), "u1"), (200, 200))
        cv2.imwrite(str(folder / f"backgrounds/{index}.png"), clutter)
    (folder / "faces.csv").write_text("\n".join([*lines, ""]))
    return folder


def test_a_scenes_regions_lie_on_its_faces_whatever_their_turn():
    """The face is a white disc whose upper half is red."""
    face, region = np.zeros((120, 120, 3), "u1"), np.array([[60.0, 60, 50, 0]])
    cv2.circle(face, (60, 60), 25, (255, 255, 255), -1)
    face[:60, :, 1:] = 0
    picture, settings = Picture(face, region, np.ones(1, bool)), fa.load_config("detector").augment
    settings.update(any_roll=1.0, occluders=0.0, grey=0.0, noise=0.0, blur=0.0)
    scenes, middle, upright = Scenes(Pictures([picture], [picture]), settings), CROP_PX // 2, []
    for seed in range(5):
        scene = scenes.draw([seed], 1)
        chex.assert_trees_all_equal(scene, scenes.draw([seed], 1))
        for own in scene.regions[scene.counted & (scene.regions[:, 2] < 60)]:
            green = np.asarray(upright_crop(scene.pixels, own))[:, middle, 1]
            upright.append(green[middle + 4] > green[middle - 4])
    # A panel's border may hide half of a face.
    assert len(upright) > 30 and np.mean(upright) > 0.9


def test_ignored_boxes_are_read_and_other_flags_refused(photos, tmp_path):
    listing, photo = tmp_path / "faces.csv", photos / "0.png"
    listing.write_text(f"image,x0,y0,x1,y1,ignore\n{photo},1,2,30,40,0\n{photo},50,50,90,90,TRUE\n")
    (read,) = read_boxed_photos(listing)
    assert read.boxes.tolist() == [[1, 2, 30, 40], [50, 50, 90, 90]] and read.counted.tolist() == [
        True,
        False,
    ]
    listing.write_text(f"image,x0,y0,x1,y1,ignore\n{photo},1,2,30,40,maybe\n")
    with pytest.raises(fa.InputError, match="ignore must be 0 or 1"):
        read_boxed_photos(listing)


def test_lone_faces_without_backgrounds_are_refused(toy_faces):
    with pytest.raises(fa.InputError, match="needs whole photos too"):
        fa.train("detector:smoke", toy_faces)


def training(photos, workdir, *options):
    return "train", "--config", "detector:smoke", "--data", photos, "--workdir", workdir, *options


@pytest.fixture(scope="module")
def run(photos, tmp_path_factory):
    workdir = tmp_path_factory.mktemp("detector")
    finish(start_command(*training(photos, workdir), optimised=True))
    return workdir


@pytest.mark.slow
def test_a_run_learns_to_find_its_face(run, scene):
    assert final_error(run) < json.loads((run / "errors.json").read_text())["1"]["validation"]
    (face,) = fa.align(scene, detector=run / "model.safetensors")
    assert np.abs(face.box - PORTRAIT_BOX / 2).max() < 25 and face.confidence > 0.5


@pytest.mark.slow
def test_a_run_resumes_to_the_same_detector(run, photos, tmp_path):
    workdir = shutil.copytree(run, tmp_path / "run")
    for path in (workdir / "model.safetensors", *workdir.glob("checkpoints/stage_2*")):
        path.unlink()
    finish(start_command(*training(photos, workdir), optimised=True))
    chex.assert_trees_all_equal(*(fa.load(each / "model.safetensors") for each in (run, workdir)))


@pytest.mark.slow
def test_a_run_goes_on_from_the_bundled_detector(photos, scene):
    start = fa.load("detector")
    trained = fa.train(fa.load_config("detector:smoke", {"updates": 6}), photos, init=start)
    assert 0 < np.abs(trained.proposal.stem.weights - start.proposal.stem.weights).max() < 0.02
    (face,) = fa.align(scene, detector=trained)
    assert np.abs(face.box - PORTRAIT_BOX / 2).max() < 25


@pytest.mark.slow
def test_one_device_and_four_agree(photos, tmp_path):
    few = "--config.updates=6", "--config.scenes_per_step=5"
    finish(*(start_command(*training(photos, tmp_path / str(n), *few), devices=n) for n in (1, 4)))
    assert final_error(tmp_path / "4") == pytest.approx(final_error(tmp_path / "1"), rel=0.01)
