"""What a new user tries first. CI runs these on the newest Python and libraries too."""

import av
from helpers import PORTRAIT, PORTRAIT_PUPILS, distance, pupils, rows, write_video

import facealign_jax as fa


def test_a_photo_and_a_video_with_sound_are_aligned_and_drawn(cli, scene, tmp_path):
    clip = write_video(tmp_path / "clip.mp4", [scene] * 5, sound=2)
    clip.write_bytes(clip.read_bytes().replace(b"Lavf", b"\xe9\xff\xe9f"))  # a tag that isn't UTF-8
    status, out, err = cli("predict", PORTRAIT, clip, "--draw", tmp_path / "drawn")
    photo, *frames = rows(out)
    assert (status, err) == (0, []) and [row["frame"] for row in frames] == list(range(5))
    assert distance(pupils(photo["points"]), PORTRAIT_PUPILS) < 4
    assert distance(pupils(frames[-1]["points"]), PORTRAIT_PUPILS / 2) < 2.5
    (picture,), (video,) = (tmp_path.glob(f"drawn/**/*.landmarks.{kind}") for kind in ("jpg", "mp4"))
    assert picture.stat().st_size > 10_000 and len(list(fa.read_video(video))) == 5
    with av.open(video) as container:
        assert [stream.type for stream in container.streams] == ["video", "audio"]
