"""The annotators' web application. Without a valid token it serves a sign-in form and nothing else."""

import sqlite3
import threading
import time
from contextlib import suppress
from typing import Annotated, Any

import flask
import msgspec
import soundfile
from flask import abort, g, request
from werkzeug.exceptions import HTTPException, ServiceUnavailable
from werkzeug.wrappers import Response

from sottovoce import clock
from sottovoce.audio.samples import is_wordless_clip
from sottovoce.config import AnnotationSettings
from sottovoce.errors import SottovoceError
from sottovoce.storage import audit
from sottovoce.storage.data_directory import DataDirectory
from sottovoce.storage.label_database import NAMES_SOMEONE, NON_EMOTION_LABELS, SKIPPED, Answer, LabelStore
from sottovoce.storage.sealing import NO_KEY, StudyKey
from sottovoce_study.annotation import download
from sottovoce_study.annotation.assignment import ClipAssigner
from sottovoce_study.annotation.guide import CALM_EXAMPLES, Guide
from sottovoce_study.annotation.tokens import TokenRegistry

TOKEN_COOKIE = "sottovoce_token"
MAX_REQUEST_BYTES = 4096
_PUBLIC_PATHS = "/static/annotate.css", "/sign-out"
_SECURITY_HEADERS = {
    "Content-Security-Policy": "default-src 'self'; frame-ancestors 'none'; form-action 'self'; img-src data:",
    "Cache-Control": "no-store",  # or an erased clip would persist in the browser's cache
    "X-Content-Type-Options": "nosniff",
    "Referrer-Policy": "no-referrer",
}
_ClipId = Annotated[int, msgspec.Meta(ge=0, lt=10**15)]
_Rating = Annotated[int, msgspec.Meta(ge=1, le=5)] | None


class _AnswerRequest(msgspec.Struct):
    clip: _ClipId
    label: str
    valence: _Rating = None
    arousal: _Rating = None


class _UndoRequest(msgspec.Struct):
    clip: _ClipId
    time: float | None = None  # of the answer, if the browser has had a response to it


def create_app(
    homes: list[DataDirectory], store: LabelStore, settings: AnnotationSettings, guide: Guide, key: StudyKey = NO_KEY
) -> flask.Flask:
    """Returns the application that serves the clips of `homes`. `key` decrypts sealed ones."""
    app, lock = flask.Flask(__name__), threading.Lock()  # the lock guards `store` and `assigner`
    app.config["MAX_CONTENT_LENGTH"] = MAX_REQUEST_BYTES
    assigner = ClipAssigner(homes, store, settings.per_clip)

    def is_wordless(clip: int | None) -> bool:
        """The clip's own tag says so, since the web server's user cannot read the results table."""
        with suppress(OSError, SottovoceError, soundfile.SoundFileError):  # the page reports that it does not play
            path = assigner.get_clip_path(clip, g.annotator.name) if clip else None
            return bool(path and is_wordless_clip(key.decrypt(path.read_bytes())))
        return False

    def get_task(before_time: float | None = None) -> dict[str, Any]:
        """Returns the annotator's current clip and progress, and as `latest` the answer that Undo refers to."""
        clip = assigner.assign_clip(name := g.annotator.name)
        done_count, left_count = assigner.get_progress(name)
        return {
            "clip": clip,
            "is_wordless": is_wordless(clip),
            "knows_wordless": assigner.has_wordless_answer(name),
            "earlier": assigner.get_undone_answer(clip, name),
            "latest": assigner.get_latest_answer(name, before_time),
            "done": done_count,
            "left": left_count,
        }

    def finish_indexing() -> None:
        """A year's clips take seconds to index, so the lock is released between batches."""
        with suppress(sqlite3.ProgrammingError):  # the connection is closed, since the server is stopping
            while True:
                with lock:
                    if not assigner.index.index_next_batch():
                        return
                time.sleep(0.002)

    def refresh_index() -> None:
        nonlocal assigner
        if store.reopen_if_replaced():
            assigner = ClipAssigner(homes, store, settings.per_clip)
        if assigner.refresh_index():
            threading.Thread(target=finish_indexing, daemon=True).start()

    def list_download_parts() -> list[list[download.ClipEntry]]:
        if not g.annotator.may_download:
            abort(403, "Your token does not allow downloads. The study can give you one that does.")
        finish_indexing()
        with lock:
            return download.split_into_parts(assigner.list_download_clips())

    @app.before_request
    def authenticate_request() -> Any:
        if request.path in _PUBLIC_PATHS:
            return None
        is_sign_in = "token" in request.form
        bearer_token = request.authorization.token if request.authorization else None
        token = request.form["token"].strip() if is_sign_in else bearer_token or request.cookies.get(TOKEN_COOKIE, "")
        with lock:
            refresh_index()
            g.annotator = TokenRegistry(store.connection).authenticate_token(token)
        # Each tab sends its annotator's name, since someone else may have signed in from another tab.
        if not g.annotator or request.args.get("as", g.annotator.name) != g.annotator.name:
            return flask.render_template(
                "sign_in.html", is_token_rejected=is_sign_in, is_session_ended=bool(token)
            ), 401
        if is_sign_in:
            response = flask.redirect("./", 303)
            response.set_cookie(TOKEN_COOKIE, token, httponly=True, samesite="Strict", secure=request.is_secure)
            return response
        # This prevents CSRF: a cross-origin JSON request needs a CORS preflight, which is never granted.
        return abort(415) if request.method == "POST" and not request.is_json else None

    @app.after_request
    def add_security_headers(response: Response) -> Response:
        response.headers.update(_SECURITY_HEADERS)
        return response

    @app.errorhandler(HTTPException)
    def render_http_error(error: HTTPException) -> Response:
        response = flask.make_response(error.get_response())
        response.set_data(flask.render_template("error.html", error=error))
        return response

    @app.errorhandler(SottovoceError)
    def render_storage_error(error: SottovoceError) -> Response:
        app.logger.error("error: %s", error)
        return render_http_error(ServiceUnavailable("The clips cannot be read just now. Please tell the study."))

    @app.errorhandler(msgspec.DecodeError)
    def reject_malformed_request(error: msgspec.DecodeError) -> tuple[dict[str, str], int]:
        return {"error": str(error)}, 400

    @app.post("/sign-out")
    def sign_out() -> Response:
        response = flask.redirect("./", 303)
        response.delete_cookie(TOKEN_COOKIE, httponly=True, samesite="Strict", secure=request.is_secure)
        return response

    @app.get("/")
    def render_page() -> str:
        return flask.render_template(
            "annotate.html", annotator=g.annotator, labels=settings.labels, guide=guide, calm_examples=CALM_EXAMPLES
        )

    @app.get("/examples/<path:name>")
    def send_example(name: str) -> Response:
        return flask.send_file(guide.get_example_path(name) or abort(404))

    @app.post("/next")
    def assign_next_clip() -> dict[str, Any]:
        with lock:
            return get_task()

    @app.post("/answer")
    def submit_answer() -> Any:
        body = msgspec.json.decode(request.get_data(), type=_AnswerRequest)
        if body.label not in (*settings.labels, *NON_EMOTION_LABELS, SKIPPED):
            return {"error": f"unknown label {body.label!r}"}, 400
        with lock:
            answer = Answer(
                body.clip,
                g.annotator.name,
                body.label,
                body.valence,
                body.arousal,
                clock.get_time(),
                is_wordless(body.clip),
            )
            stored = assigner.submit_answer(answer)
            is_saved = stored and (stored.has_same_values(answer) or stored.label == answer.label == NAMES_SOMEONE)
            return {"saved": bool(is_saved), "stands": stored, **get_task()}

    @app.post("/undo")
    def undo_answer() -> dict[str, Any]:
        body = msgspec.json.decode(request.get_data(), type=_UndoRequest)
        with lock:
            outcome = assigner.undo_answer(g.annotator.name, body.clip, body.time)
            stored = store.get_answer(body.clip, g.annotator.name)
            return {"outcome": outcome, "stands": stored, **get_task(body.time or (stored.time if stored else None))}

    @app.post("/lift-flag")
    def lift_flag() -> dict[str, Any]:
        body = msgspec.json.decode(request.get_data(), type=_UndoRequest)
        with lock:
            return {"outcome": assigner.lift_flag(g.annotator.name, body.clip), **get_task(body.time)}

    @app.get("/clips/<int(fixed_digits=15):clip>.flac")
    def send_clip(clip: int) -> Response:
        with lock:
            path = assigner.get_clip_path(clip, g.annotator.name) or abort(404)
        flac = key.decrypt(path.read_bytes())  # send_file would reveal the file's mtime
        return Response(flac, mimetype="audio/flac").make_conditional(request, True, len(flac))

    @app.get("/download/")
    def list_archive_names() -> list[str]:
        return [f"clips-{number}.zip" for number, _ in enumerate(list_download_parts(), 1)]

    @app.get("/download/clips-<int(min=1):part>.zip")
    def send_archive(part: int) -> Response:
        (clips,) = list_download_parts()[part - 1 : part] or abort(404)
        archive = download.StreamingArchive(clips, settings.labels, key)
        name = g.annotator.name
        full_range = f"all of {archive.etag}"
        with lock:
            registry = TokenRegistry(store.connection)
            # curl resumes without If-Range, and would concatenate two different archives.
            ranges = (byte_range for _, logged_part, byte_range in registry.list_downloads(name) if logged_part == part)
            started_range = [full_range, *(byte_range for byte_range in ranges if byte_range.startswith("all of"))][-1]
            if request.range and "If-Range" not in request.headers and started_range != full_range:
                abort(412, "The clips have changed since this download began. Delete the file and start again.")
            description = f"part {part}: clips: {len(archive.clips)}"
            audit.append_event(store.root, "download", description, who=name, to=name, clips=archive.clips)
            registry.log_download(name, part, str(request.range or full_range))
        response = Response(iter(archive), mimetype="application/zip", headers={"Content-Length": str(archive.size)})
        response.set_etag(archive.etag)
        return response.make_conditional(request, True, archive.size)

    with lock:
        refresh_index()
    return app
