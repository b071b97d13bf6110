import io
import select
import shutil
import socket
import time
import zipfile
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack

import pytest
import urllib3

from sottovoce import clock
from sottovoce.storage.data_directory import DataDirectory
from sottovoce.storage.label_database import LABELS_PATH, Answer, LabelStore
from sottovoce_study.annotation import clip_index
from sottovoce_study.annotation.assignment import ClipAssigner, UndoOutcome
from sottovoce_study.annotation.draw_history import Draw, DrawHistory
from sottovoce_study.annotation.tokens import TokenRegistry
from support import (
    create_certificate,
    create_token,
    get_demo_slots,
    parse_json_lines,
    read_results,
    run_sottovoce,
    serve_annotation_page,
    simulate_array,
    wait_until,
)


class ApiClient:
    def __init__(self, url, token, **pool_options):
        self.url, self.headers, self.pool = (
            url,
            {"Authorization": f"Bearer {token}"},
            urllib3.PoolManager(**pool_options),
        )

    def get(self, path, **headers):
        return self.pool.request("GET", self.url + path, headers=self.headers | headers)

    def post(self, path, **body):
        return self.pool.request("POST", self.url + path, headers=self.headers, json=body).json()

    def label_all_clips(self, label="neutral"):
        clips, task = [], self.post("next")
        while task["clip"]:
            clips.append(task["clip"])
            task = self.post("answer", clip=task["clip"], label=label)
        return clips


def test_a_large_directory_is_served_before_all_of_it_is_indexed(recorded_directory, monkeypatch):
    monkeypatch.setattr(clip_index, "BATCH_CLIP_COUNT", 1)
    clips = sorted(int(row["clip"]) for row in read_results(recorded_directory))
    with LabelStore(recorded_directory) as store:
        (assigner := ClipAssigner([DataDirectory(recorded_directory)], store, 1)).refresh_index()
        assert len(assigner.list_available_clips()) < len(clips)
        submitted = []
        while clip := assigner.assign_clip("ann"):
            submitted.append(clip)
            assigner.submit_answer(Answer(clip, "ann", "anger", None, None, time.time()))
    assert submitted == clips


def test_nothing_is_served_without_a_live_token_and_no_file_but_a_clip(recorded_directory):
    token, expired_token = (
        create_token(recorded_directory, "ann"),
        create_token(recorded_directory, "bo", "--expires", "0.1s"),
    )
    assert token.encode() not in (recorded_directory / "annotation/labels.sqlite").read_bytes()
    with serve_annotation_page("--data", recorded_directory) as url:
        ann = ApiClient(url, token)
        clip = ann.post("next")["clip"]
        unassigned_clip = next(row["clip"] for row in read_results(recorded_directory) if int(row["clip"]) != clip)
        response = ann.get(f"clips/{clip}.flac")
        assert (response.data[:4], "Last-Modified" in response.headers) == (b"fLaC", False)
        for path in (
            f"clips/{unassigned_clip}.flac",
            "clips/..%2fhome.json",
            "static/..%2fweb.py",
            "results/2027-01-01.arff",
            "clips/",
        ):
            assert ann.get(path).status == 404
        assert ann.get("download/clips-1.zip").status == 403
        assert ann.post("answer", clip=int(unassigned_clip), label="fear")["saved"] is False
        assert "error" in ann.post("answer", clip=clip, label="cross")
        run_sottovoce("annotators", "revoke", "ann", "--data", recorded_directory)
        for client in (ann, ApiClient(url, expired_token), ApiClient(url, "guess")):
            assert {client.get(path).status for path in ("", "static/annotate.js", f"clips/{clip}.flac")} == {401}


def test_each_clip_gets_its_annotators_and_a_flagged_or_forgotten_one_is_gone(recorded_directory, create_options):
    with serve_annotation_page(*create_options("[annotation]\nper_clip = 2")) as url:
        ann, bo, cy = (ApiClient(url, create_token(recorded_directory, name)) for name in ("ann", "bo", "cy"))
        flagged = bo.post("next")["clip"]
        assert ann.post("next")["clip"] == flagged
        erased = ann.post("answer", clip=flagged, label="names_someone")["clip"]
        run_sottovoce("forget", "--clip", erased, "--yes", "--data", recorded_directory)
        assert (bo.get(f"clips/{flagged}.flac").status, ann.get(f"clips/{erased}.flac").status) == (404, 404)
        assert len(answered_clips := ann.label_all_clips()) == 4
        assert (bo.label_all_clips(), cy.label_all_clips()) == (answered_clips, [])


def test_silent_connections_block_nobody(tmp_path, recorded_directory, create_options):
    tls_files = create_certificate(tmp_path)
    with (
        serve_annotation_page(
            *create_options("[annotation]\ncertificate = '{}'\nkey = '{}'".format(*tls_files))
        ) as url,
        ExitStack() as stack,
    ):
        address = "127.0.0.1", urllib3.util.parse_url(url).port
        idle_sockets = [
            stack.enter_context(socket.create_connection(address)) for _ in range(40)
        ]  # more than its threads
        idle_sockets[0].sendall(b"\x16")  # one stops in the middle of the handshake
        assert ApiClient(url, create_token(recorded_directory, "ann"), ca_certs=tls_files[0]).post("next")["clip"]
        assert select.select(idle_sockets, [], [], 0)[0] == []  # the reply did not wait for any of them to be dropped


def test_an_answer_or_flag_is_taken_after_the_clip_has_gone_to_someone_else(recorded_directory, monkeypatch):
    with LabelStore(recorded_directory) as store:
        (assigner := ClipAssigner([DataDirectory(recorded_directory)], store, 1)).refresh_index()
        clip = assigner.assign_clip("ann")
        for hours, name in enumerate(("bo", "cy"), 1):
            monkeypatch.setattr(clock, "get_time", lambda hours=hours: time.time() + hours * 3600)
            assert assigner.assign_clip(name) == clip
        submitted = [
            Answer(clip, name, label, None, None, clock.get_time())
            for name, label in (("ann", "names_someone"), ("bo", "fear"), ("cy", "names_someone"))
        ]
        assert list(map(assigner.submit_answer, submitted)) == submitted == store.list_answers()
        assert assigner.lift_flag("cy", clip) == UndoOutcome.REOPENED
        assert (store.get_withdrawn_clips(), assigner.get_clip_path(clip, "cy")) == ({clip}, None)
        assert assigner.lift_flag("ann", clip) == UndoOutcome.REOPENED
        assert (store.get_withdrawn_clips(), assigner.assign_clip("ann")) == (set(), clip)


def test_undo_keeps_an_answer_or_flag_whose_clip_is_no_longer_drawn(recorded_directory, run_labels):
    with serve_annotation_page("--data", recorded_directory) as url:
        ann, answers = ApiClient(url, create_token(recorded_directory, "ann")), []
        for label in ("names_someone", "fear", "fear"):
            answers.append(ann.post("answer", clip=ann.post("next")["clip"], label=label)["stands"])
        stored_before = run_labels("list")
        assert ann.post("undo", **answers[2])["outcome"] == "reopened"
        with LabelStore(recorded_directory) as store:
            DrawHistory(store.connection).record_draw(Draw(0, "random", 1, 6, ".."), [(1, 0.5, True)])
        assert [ann.post("undo", **answer)["outcome"] for answer in answers] == ["flagged", *2 * ["unavailable"]]
        assert ann.post("lift-flag", **answers[0])["outcome"] == "unavailable"
        assert run_labels("list") == stored_before


def test_an_undone_answer_returns_when_its_lease_expires_and_can_still_be_replaced(recorded_directory, monkeypatch):
    with LabelStore(recorded_directory) as store:
        (assigner := ClipAssigner([DataDirectory(recorded_directory)], store, 1)).refresh_index()
        clip = assigner.assign_clip("ann")
        assigner.submit_answer(Answer(clip, "ann", "fear", 2, None, 5))
        assert (assigner.undo_answer("ann", clip, 5), store.list_answers()) == (UndoOutcome.REOPENED, [])
        monkeypatch.setattr(clock, "get_time", lambda: time.time() + 3600)
        assert assigner.assign_clip("bo") != clip
        assert [(answer.label, answer.valence) for answer in store.list_answers()] == [("fear", 2)]
        for label in ("anger", "sadness"):
            assert assigner.submit_answer(Answer(clip, "ann", label, None, None, clock.get_time())).label == "anger"


def test_the_page_and_exports_give_out_the_chosen_clips_alone(tmp_path, recorded_directory, run_labels):
    def export_clips(name, *options):
        run_sottovoce("export", tmp_path / name, *options, "--data", recorded_directory)
        return sorted(int(path.stem) for path in tmp_path.glob(f"{name}/clips/*"))

    with serve_annotation_page("--data", recorded_directory) as url:
        ann, bo = (
            ApiClient(url, create_token(recorded_directory, "ann", "--download")),
            ApiClient(url, create_token(recorded_directory, "bo")),
        )
        assert bo.post("next")["left"] == 6
        assert run_labels("choose", 2, "--by", "even")[0]["pool"] == 6
        assert run_labels("choose", 1)[0]["total"] == 3
        probabilities = {line["clip"]: line["chance"] for line in run_labels("chosen", "--clips")}
        assert list(probabilities.values()) == pytest.approx(3 * [0.5])
        assert ann.label_all_clips() == export_clips("some") == sorted(bo.label_all_clips()) == sorted(probabilities)
        assert len(zipfile.ZipFile(io.BytesIO(ann.get("download/clips-1.zip").data)).namelist()) == 2 + 3
        all_clips = export_clips("all", "--all")
        run_labels("choose", "--all")
        assert ann.label_all_clips() == sorted(set(all_clips) - probabilities.keys())
    assert [line["method"] for line in run_labels("chosen")] == ["even", "random", "all"]


def test_the_clips_of_an_annotator_who_is_set_aside_go_to_others(recorded_directory, create_options):
    with serve_annotation_page(*create_options("[annotation]\nper_clip = 1")) as url:
        ann, bo = (ApiClient(url, create_token(recorded_directory, name)) for name in ("ann", "bo"))
        ann.post("answer", clip=ann.post("next")["clip"], label="names_someone")
        answered_clips = ann.label_all_clips()
        assert bo.label_all_clips() == []
        run_sottovoce("labels", "set-aside", "Ann", "--data", recorded_directory)
        assert bo.label_all_clips() == answered_clips


def test_the_page_follows_a_database_that_was_replaced(tmp_path, recorded_directory):
    with serve_annotation_page("--data", recorded_directory) as url:
        (ann := ApiClient(url, create_token(recorded_directory, "ann"))).post("next")
        shutil.copy(recorded_directory / LABELS_PATH, tmp_path / "repaired").replace(recorded_directory / LABELS_PATH)
        assert (
            len(ann.label_all_clips())
            == len(parse_json_lines(run_sottovoce("labels", "list", "--json", "--data", recorded_directory)))
            == 6
        )


def test_a_download_resumes_over_tls_and_is_logged(tmp_path, recorded_directory, create_options):
    failed_run = run_sottovoce("serve", "--address", "0.0.0.0", "--data", recorded_directory, check=False)
    assert "is not loopback" in failed_run.stderr
    tls_files = create_certificate(tmp_path)
    with serve_annotation_page(
        *create_options("[annotation]\ncertificate = '{}'\nkey = '{}'".format(*tls_files))
    ) as url:
        ann = ApiClient(url, create_token(recorded_directory, "ann", "--download"), ca_certs=tls_files[0])
        head = ann.get("download/clips-1.zip", Range="bytes=0-99999")
        tail = ann.get("download/clips-1.zip", **{"Range": "bytes=100000-", "If-Range": head.headers["ETag"]})
        assert (url[:5], head.status, tail.status) == ("https", 206, 206)
        with zipfile.ZipFile(io.BytesIO(head.data + tail.data)) as archive:
            assert (archive.testzip(), len(archive.namelist())) == (None, 8)
        run_sottovoce(
            "forget", "--clip", read_results(recorded_directory)[0]["clip"], "--yes", "--data", recorded_directory
        )
        restarted = ann.get("download/clips-1.zip", **{"Range": "bytes=100000-", "If-Range": head.headers["ETag"]})
        assert (restarted.status, len(zipfile.ZipFile(io.BytesIO(restarted.data)).namelist())) == (200, 7)
    assert (
        len(
            parse_json_lines(run_sottovoce("annotators", "list", "--json", "--data", recorded_directory))[0][
                "downloads"
            ]
        )
        == 3
    )


def test_a_download_that_names_no_version_is_not_resumed_after_a_change(recorded_directory):
    with serve_annotation_page("--data", recorded_directory) as url:
        ann = ApiClient(url, create_token(recorded_directory, "ann", "--download"))
        archive_bytes = ann.get("download/clips-1.zip").data
        assert ann.get("download/clips-1.zip", Range="bytes=999-").data == archive_bytes[999:]
        run_sottovoce(
            "forget", "--clip", read_results(recorded_directory)[0]["clip"], "--yes", "--data", recorded_directory
        )
        assert ann.get("download/clips-1.zip", Range="bytes=999-").status == 412


def test_twenty_annotators_at_once_cost_the_daemon_no_audio(recorded_directory, box, soundcard):
    with LabelStore(recorded_directory) as store:
        tokens = [
            TokenRegistry(store.connection).issue_token(str(number), time.time() + 999, may_download=True)
            for number in range(20)
        ]
    box.start().wait_for_state("listening")
    with serve_annotation_page("--data", recorded_directory) as url:
        soundcard.play(simulate_array(get_demo_slots(0)))

        def label_and_download(token):
            annotator = ApiClient(url, token)
            count = len(annotator.label_all_clips())
            while soundcard.pending:
                assert annotator.get("download/clips-1.zip").status == 200
            return count

        assert sum(ThreadPoolExecutor(20).map(label_and_download, tokens)) == 6 * 3
    wait_until(box.read_output)
    assert box.get_status().problems == []
