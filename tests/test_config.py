import tomllib

import msgspec
import pytest

from sottovoce import config
from sottovoce.errors import ConfigError
from support import ROOT


def test_shipped_file_lists_every_setting_at_its_default():
    shipped, defaults = tomllib.loads((ROOT / "config.toml").read_text()), config.Config()
    assert config.parse_config(shipped) == defaults
    assert msgspec.json.decode(msgspec.json.encode(shipped)) == msgspec.json.decode(msgspec.json.encode(defaults))


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("keep_clip = false", "'keep_clip'; did you mean 'keep_clips'"),
        ("[storage]\nkeep_clips = false", "'storage.keep_clips'; did you mean 'keep_clips'"),
        ("[featurs]\nsets = []", "'featurs'; did you mean 'features'"),
        ("[segments]\nmargin = 3", "did you mean 'segments.margin_db'"),
        ('method = "Pich"', "method cannot be 'Pich'; did you mean 'pitch'"),
        ('[features]\nsets = ["compare"]', "features.sets cannot be 'compare'; did you mean 'ComParE_2016'"),
        ('keep_clips = "no"', "keep_clips: expected true or false"),
        ("[segments]\nmax_segment_s = -1", "segments.max_segment_s: Expected `float` >= 3"),
        ('[resident]\nquiet_hours = ["10pm-7am"]', 'resident.quiet_hours: expected hours such as "22:00-07:00"'),
        ("format = 2", "format cannot be '2'"),
        ("method = pitch", "line 1"),
    ],
)
def test_invalid_setting_is_reported_with_the_closest_valid_one(tmp_path, text, message):
    (tmp_path / "c.toml").write_text(text)
    with pytest.raises(ConfigError) as error:
        config.load_config(tmp_path / "c.toml")
    assert message in str(error.value)
    assert "c.toml" in str(error.value)


def test_file_with_a_bom_loads_and_resolves_data_relative_to_itself(tmp_path):
    (tmp_path / "c.toml").write_bytes(b'\xef\xbb\xbfdata = "here"\r\nkeep_clips = false\r\n')
    loaded = config.load_config(tmp_path / "c.toml")
    assert (loaded.data, loaded.keep_clips) == (str(tmp_path / "here"), False)
