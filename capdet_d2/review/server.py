"""Serves the page to this machine's browser, and to no other site."""

import logging
import mimetypes
import os
import re
import socket
from pathlib import Path

import waitress
from flask import Flask, Response, abort, request, send_file
from werkzeug.exceptions import HTTPException

from capdet_d2.errors import CapdetError
from capdet_d2.progress import say
from capdet_d2.readers import UnreadablePhoto
from capdet_d2.report.page import LOOK
from capdet_d2.review.api import Api
from capdet_d2.review.clicks import Clicks, segmenter_on_disk
from capdet_d2.review.messages import Json
from capdet_d2.review.session import Session
from capdet_d2.storage.run_folder import RunFolder

LOOPBACK, USUAL_PORT = "127.0.0.1", 8765
MAX_REQUEST_BYTES = 8 * 1024**2
# Any port, since an SSH tunnel may change it. Another name would be a site that points its own name at this machine.
_OWN_HOST = re.compile(r"(127\.0\.0\.1|localhost)(:\d+)?")
_HEADERS = {
    "Content-Security-Policy": "default-src 'none'; script-src 'self'; style-src 'self'; img-src 'self' data:; "
    "connect-src 'self'; base-uri 'none'; form-action 'none'; frame-ancestors 'none'",
    "Cross-Origin-Resource-Policy": "same-origin",
    "Cross-Origin-Opener-Policy": "same-origin",
    "X-Content-Type-Options": "nosniff",
    "Cache-Control": "no-store",
}


def create_app(api: Api) -> Flask:
    mimetypes.add_type("text/javascript", ".js")  # Windows's registry may say otherwise, and browsers then refuse it.
    app = Flask(__name__, static_folder="page")
    app.config["MAX_CONTENT_LENGTH"] = MAX_REQUEST_BYTES
    app.before_request(_refuse_other_sites)
    app.after_request(_with_headers)
    for kind in (HTTPException, CapdetError, OSError):
        app.register_error_handler(kind, _explained)
    app.add_url_rule("/", "page", lambda: app.send_static_file("index.html"))
    app.add_url_rule("/look.css", "look", lambda: send_file(LOOK))
    app.register_blueprint(api.blueprint())
    return app


def ready_api(run: RunFolder, images: Path | None) -> Api:
    session = Session(run, images)
    session.corrections()  # A damaged file is named before the wait for the segmenter.
    api = Api(session, _clicks(run))
    api.get_ready()
    return api


def serve(run: RunFolder, images: Path | None, port: int | None) -> None:
    """Until Ctrl-C. Once the address is printed, the page opens without a wait."""
    with _listening(port) as listener:
        app = create_app(ready_api(run, images))
        logging.getLogger("waitress.queue").setLevel(logging.ERROR)  # A grid's crops always queue.
        server = waitress.create_server(app, sockets=[listener], threads=6, max_request_body_size=MAX_REQUEST_BYTES)
        print(f"http://{LOOPBACK}:{listener.getsockname()[1]}/", flush=True)
        say(f"Open that address in a browser. Each change is saved at once in {run.corrections_file}.")
        say("Ctrl-C ends the review.")
        server.run()


def _listening(port: int | None) -> socket.socket:
    try:
        return socket.create_server((LOOPBACK, USUAL_PORT if port is None else port))
    except OSError as error:
        if port is None:
            return _listening(0)
        raise CapdetError(
            f"Cannot listen on port {port}: {os.strerror(error.errno or 0)}. Give another --port."
        ) from None


def _clicks(run: RunFolder) -> Clicks | str:
    cfg = run.training_config()
    try:
        return Clicks(segmenter_on_disk(cfg))
    except CapdetError as error:
        say(str(error))
        return f"Drag to draw a box. {error}"


def _refuse_other_sites() -> None:
    host = request.headers.get("Host", "")
    is_opening = request.path == "/"  # A link from another site may open the page, which gives that site nothing.
    if (
        not _OWN_HOST.fullmatch(host)
        or request.headers.get("Origin", f"http://{host}") != f"http://{host}"
        or (request.headers.get("Sec-Fetch-Site", "none") not in ("none", "same-origin") and not is_opening)
    ):
        abort(403, "Only the page at the address that capdet review printed may ask this.")


def _with_headers(response: Response) -> Response:
    for name, value in _HEADERS.items():
        response.headers.setdefault(name, value)
    return response


def _explained(error: Exception) -> tuple[Json, int]:
    if isinstance(error, HTTPException):
        return {"error": error.description}, error.code or 500
    if isinstance(error, UnreadablePhoto):
        return {"error": f"The {error.reason}."}, 410
    if isinstance(error, OSError):
        return {"error": f"Nothing was changed: {error.strerror}."}, 500
    return {"error": str(error)}, 409
