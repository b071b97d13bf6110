from sottovoce_lab.bench.scene import Scene
from support import RATE, get_demo_slots, write_audio


def test_scene_ranks_speakers_and_computes_the_kept_percentage(tmp_path):
    (tmp_path / "a.csv").write_text("start,end,speaker\n1,2,ann\n3,5,bo\n5.5,6.5,bo\n")
    scene = Scene.read(write_audio(tmp_path / "a.wav", get_demo_slots(0, 1)))
    assert scene.speakers == ["bo", "ann"]
    assert len(scene.extract_speech(["bo"], margin_s=0.25)) == 4 * RATE
    assert scene.compute_kept_percent([(0, 2.5), (4, 5.2), (4.5, 5.5)]) == 50
