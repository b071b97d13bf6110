import csv
from contextlib import closing

import msgspec

from samples import NOON, PROVENANCE, add_utterance, create_utterance
from sottovoce.records import Emotion
from sottovoce.storage.store import Store
from sottovoce.storage.timeline import CaptureInterval
from sottovoce_study.reports.summary_database import SummaryDatabase
from support import create_settings, run_sottovoce

ROOM = '=Gran\'s <b>"front"</b> room,　100%'
JUNE = NOON + 100 * 86400  # 2027-06-11 12:00 UTC, in summer time


def test_days_are_local_gaps_are_missing_and_text_stays_text(tmp_path, london_timezone):
    uncertain = msgspec.structs.replace(
        create_utterance(6), emotion=Emotion("uncertain", {"anger": 0.5, "neutral": 0.5})
    )
    retrained = msgspec.structs.replace(PROVENANCE, versions=PROVENANCE.versions | {"emotion_model": "fff"})
    with closing(Store(create_settings(tmp_path, home__room=ROOM))) as store:
        store.add_listening_span(JUNE, JUNE + 12 * 3600, "listening")  # until 01:00 local
        store.add_listening_span(JUNE + 3600, JUNE + 7200, "listening")
        store.add_listening_span(JUNE + 12 * 3600, JUNE + 72 * 3600, "paused")
        store.add_listening_span(JUNE + 72 * 3600, JUNE + 73 * 3600, "listening")
        add_utterance(store, JUNE, speaker="visitor")
        store.add_utterance(uncertain, PROVENANCE, CaptureInterval(JUNE + 60, JUNE + 62))
        add_utterance(store, JUNE + 11.5 * 3600, retrained)
        add_utterance(store, 1000)
    run_sottovoce("report", "--data", tmp_path, "--out", tmp_path / "r.html", env={"TZ": "Asia/Tokyo"})
    rows = list(csv.DictReader((tmp_path / "r.csv").read_text().splitlines()))
    columns = "day", "listening_h", "speech_s", "share_uncertain", "model_changes"
    assert [tuple(row[name] for name in columns) for row in rows if row["speaker"] == "all voices"] == [
        ("2027-06-11", "11.0", "8.0", "0.75", ""),
        ("2027-06-12", "1.0", "2.0", "0.0", "emotion_model 123e45 to fff"),
        ("2027-06-13", "0.0", "", "", ""),
        ("2027-06-14", "1.0", "0.0", "", ""),
    ]
    assert (rows[1]["speaker"], rows[1]["speech_s"], rows[1]["room"]) == ("visitor", "2.0", f"'{ROOM}")
    page = (tmp_path / "r.html").read_text()
    assert "&lt;b&gt;&#34;front&#34;&lt;/b&gt; room,　100%" in page
    for text in ("Model changed on 2027-06-12", "not validated on older adults", "1 of them have no usable date"):
        assert text in page
    refused = run_sottovoce("report", "--data", tmp_path, "--from", "2027-07-01", check=False)
    assert "nothing was stored on those days" in refused.stderr


def test_a_span_of_millions_of_years_that_0_2_0_stored_is_left_out(tmp_path):
    with closing(Store(create_settings(tmp_path))) as store:
        store.add_listening_span(0, 1, "listening")
        store.add_listening_span(JUNE, JUNE + 3600, "listening")
    table = tmp_path / "listening/1970-01-01.arff"
    table.write_text(table.read_text().replace(",0,1,", ",0,576460752303423.5,"))
    assert "576460752303423.5" in table.read_text()
    assert SummaryDatabase(tmp_path).query_rows("SELECT sum(listening_s) FROM hours") == [(3600,)]
