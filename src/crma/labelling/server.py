"""The page's web server. Only this machine can reach it, and only with the token in its link."""

import gc
import secrets
import socket
from collections.abc import Awaitable, Callable, Iterator
from contextlib import contextmanager
from threading import Thread
from typing import Any

import uvicorn
from starlette.applications import Starlette
from starlette.concurrency import run_in_threadpool
from starlette.datastructures import Headers, MutableHeaders
from starlette.requests import Request
from starlette.responses import PlainTextResponse, Response
from starlette.routing import Mount, Route
from starlette.staticfiles import StaticFiles
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from crma import files
from crma.errors import CrmaError
from crma.labelling.session import Conflict, Session

HOST, MOST_AT_ONCE = "127.0.0.1", 48
HEADERS = {
    "Content-Security-Policy": "default-src 'none'; script-src 'self'; style-src 'self'; "
    "img-src 'self' data:; media-src 'self'; connect-src 'self'; form-action 'none'; "
    "frame-ancestors 'none'",
    "Cache-Control": "no-store",
    "Referrer-Policy": "same-origin",
    "X-Content-Type-Options": "nosniff",
}


@contextmanager
def serving(session: Session, port: int = 0) -> Iterator[str]:
    """Serve the page in a thread, and yield its link. With the `port` 0, a free one is taken."""
    try:
        listener = socket.create_server((HOST, port))
    except OSError as error:
        raise CrmaError(
            f"The port {port} cannot be used ({error.strerror}). Choose another --port."
        ) from error
    # Otherwise a small answer waits some 40 ms for the acknowledgement of its headers.
    listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
    token = secrets.token_urlsafe(24)
    config = uvicorn.Config(
        Guard(application(session, token), token),
        log_config=None,
        access_log=False,
        lifespan="off",
        ws="none",
        proxy_headers=False,
        timeout_graceful_shutdown=2,
    )
    server = uvicorn.Server(config)
    thread = Thread(target=server.run, args=[[listener]], daemon=True)
    with listener:
        link = f"http://{HOST}:{listener.getsockname()[1]}/{token}/"
        gc.freeze()  # A full collection over PyTorch's objects would hold up a label for 0.3 s.
        thread.start()
        try:
            yield link
        finally:
            gc.unfreeze()
            server.should_exit = True
            thread.join()
            session.close()


class Guard:
    """It refuses a request without the token, for another host, or from another site's page.

    Any port passes in the host's name, as a tunnel may forward another one.
    """

    def __init__(self, app: ASGIApp, token: str) -> None:
        self.app, self.token = app, token.encode()

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        async def with_headers(message: Message) -> None:
            if message["type"] == "http.response.start":
                MutableHeaders(scope=message).update(HEADERS)
            await send(message)

        headers, given = Headers(scope=scope), scope["raw_path"][1:].partition(b"/")[0]
        host = headers.get("host", "")
        is_allowed = (
            secrets.compare_digest(given, self.token)
            and host.partition(":")[0] in (HOST, "localhost")
            and headers.get("origin", f"http://{host}") == f"http://{host}"
        )
        refusal = PlainTextResponse("Open the link that `crma label` printed last.", 403)
        await (self.app if is_allowed else refusal)(scope, receive, with_headers)


def application(session: Session, token: str) -> Starlette:
    def answer(body: Any) -> Any:
        flags = {name: bool(body.get(name)) for name in ("is_new", "replaces")}
        return session.answer([*body["rows"]], str(body["label"]), body["purpose"], **flags)

    actions: dict[str, Callable[[Any], Any]] = {
        "state": lambda _: session.state(),
        "next": lambda b: session.next(
            str(b["tab"]), [*map(int, b["held"])], min(max(int(b["size"]), 0), MOST_AT_ONCE)
        ),
        "browse": lambda b: session.browse(b["kind"], str(b["value"]), b["order"], int(b["page"])),
        "answer": answer,
        "undo": lambda body: session.undo(body["undoing"]),
        "retrain": lambda _: session.retrain(),
    }

    def media(make: Callable[..., bytes], kind: str) -> Callable[[Request], Response]:
        def respond(request: Request) -> Response:
            try:
                return Response(make(**request.path_params), media_type=kind)
            except Exception:  # Decoders raise nearly any kind on a file that was damaged or moved.
                return PlainTextResponse("There is no such sample.", 404)

        return respond

    routes = [
        *(Route(f"/api/{name}", _endpoint(act), methods=["POST"]) for name, act in actions.items()),
        Route("/image/{row:int}/{index:int}", media(session.image, "image/jpeg")),
        Route("/sound/{row:int}", media(session.sound, "audio/wav")),
        Mount("/", StaticFiles(packages=[("crma.labelling", "static")], html=True)),
    ]
    return Starlette(routes=[Mount(f"/{token}", routes=routes)])


def _endpoint(act: Callable[[Any], Any]) -> Callable[[Request], Awaitable[Response]]:
    async def respond(request: Request) -> Response:
        try:
            result = await run_in_threadpool(act, await request.json())
        except CrmaError as error:
            return _text(str(error), 409 if isinstance(error, Conflict) else 400)
        except OSError as error:
            return _text(
                f"{error.filename}: {error.strerror}. Check its permissions and space.", 500
            )
        except LookupError, TypeError, ValueError:
            return _text("The request is not one that the page makes.", 400)
        return Response(files.json_bytes(result, indent=None), media_type="application/json")

    return respond


def _text(message: str, status: int) -> Response:
    return PlainTextResponse(files.encode(message), status)
