import numpy as np

from sottovoce.audio.samples import SAMPLE_RATE
from sottovoce_lab.data.corpus import Clip
from sottovoce_lab.evaluate.content import measure_content_leakage


def test_content_is_detected_only_in_the_contours_that_carry_it(tmp_path):
    rng = np.random.default_rng(0)
    times_s = np.arange(SAMPLE_RATE // 4) / SAMPLE_RATE
    clips = [Clip(tmp_path, "tones", speaker=str(index // 20), digits=str(index % 2)) for index in range(80)]

    def generate_tone(hz):
        envelope = np.interp(times_s, np.linspace(0, 0.25, 6), rng.uniform(0.2, 1, 6))
        return (envelope * np.sin(2 * np.pi * hz * times_s) + rng.normal(0, 0.01, len(times_s))).astype("float32")

    results = measure_content_leakage(clips, [generate_tone((250, 500)[int(clip.digits)]) for clip in clips])
    assert results["chance"] == 50
    assert results["rhythm"] < 70 < 95 < results["all"]
    assert measure_content_leakage([Clip(tmp_path, "tones", speaker=name) for name in "ab"], []) == {}
