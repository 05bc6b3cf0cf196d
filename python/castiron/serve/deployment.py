import asyncio
import re
import time
from typing import Any

from ray import serve
from starlette.requests import Request
from starlette.responses import JSONResponse, Response

from .. import __version__
from .._engine import Engine
from .._errors import Error, InternalError, InvalidError
from . import protocol
from .batching import DEFAULT_BATCH_SIZE, most_rows, run_all
from .gpus import with_gpus

MODEL_PATH = re.compile(r"/v2/models/(?P<name>[^/]+)(/versions/1)?(?P<action>/ready|/infer|)")


def refusal(status: int, message: str) -> Response:
    return JSONResponse({"error": message}, status)


class Model:
    def __init__(
        self,
        engine: Engine,
        name: str,
        max_batch_size: int | None,
        batch_wait_s: float,
        max_request_bytes: int,
        timeout_s: float | None,
    ) -> None:
        self.engine, self.name = engine, name
        self.inputs, self.outputs = engine.inputs, engine.outputs
        self.most_rows = most_rows(engine, max_batch_size)
        self.max_request_bytes, self.timeout_s = max_request_bytes, timeout_s
        self.running_since: float | None = None
        self.run.set_max_batch_size(self.most_rows)
        self.run.set_batch_wait_timeout_s(batch_wait_s)

    @serve.batch
    async def run(self, requests: list[protocol.Arrays]) -> list[protocol.Arrays | Error]:
        self.running_since = time.monotonic()
        try:
            return await asyncio.to_thread(run_all, self.engine, requests, self.most_rows)
        finally:
            self.running_since = None

    async def check_health(self) -> None:
        """Ray replaces a replica for which this keeps raising. Only a new process mends either fault."""
        if self.timeout_s and self.running_since and time.monotonic() - self.running_since > self.timeout_s:
            raise InternalError(f"a run has held up all other requests for over {self.timeout_s} s")
        await asyncio.to_thread(self.engine.check_device)

    async def readiness(self, answer: dict[str, Any]) -> Response:
        try:
            await self.check_health()
        except Error as error:
            # The protocol says "not ready" with a status of 4xx.
            return JSONResponse(answer | {"ready": False, "error": str(error)}, 400)
        return JSONResponse(answer | {"ready": True})

    async def infer(self, request: Request) -> Response:
        if request.headers.get("Content-Encoding", "identity") != "identity":
            return refusal(415, "compressed requests are not taken; send it as it is")
        body = bytearray()
        async for piece in request.stream():
            body += piece
            if len(body) > self.max_request_bytes:
                return refusal(
                    413, f"the request is over {self.max_request_bytes} bytes; send fewer rows at a time"
                )
        try:
            parsed = protocol.read_request(
                bytes(body), request.headers.get(protocol.LENGTH_HEADER), self.engine.all_inputs, self.outputs
            )
        except Error as error:
            return refusal(400, str(error))
        results = await self.run(parsed.inputs)
        if isinstance(results, Error):
            return refusal(500 if isinstance(results, InternalError) else 400, str(results))
        content, headers = protocol.write_response(self.name, parsed, results)
        return Response(content, headers=headers)

    async def __call__(self, request: Request) -> Response:
        # The root is the route prefix that Ray was given.
        path = request.url.path.removeprefix(request.scope.get("root_path", "")).rstrip("/")
        if path == "/v2/health/live":
            return JSONResponse({"live": True})
        if path == "/v2/health/ready":
            return await self.readiness({})
        if path == "/v2":
            return JSONResponse(
                {"name": "castiron", "version": __version__, "extensions": ["binary_tensor_data"]}
            )
        match = MODEL_PATH.fullmatch(path)
        if not match or match["name"] != self.name:
            return refusal(404, f"there is nothing at {path}; the model is at /v2/models/{self.name}")
        if match["action"] == "/infer":
            return await self.infer(request) if request.method == "POST" else refusal(405, "use POST")
        if match["action"] == "/ready":
            return await self.readiness({"name": self.name})
        ports = {
            "inputs": list(map(protocol.describe, self.inputs)),
            "outputs": list(map(protocol.describe, self.outputs)),
        }
        return JSONResponse({"name": self.name, "versions": ["1"], "platform": "castiron_plan"} | ports)


def application(
    engine: Engine,
    name: str = "model",
    *,
    max_batch_size: int | None = None,
    batch_wait_s: float = 0.002,
    max_request_bytes: int = 64 << 20,
    timeout_s: float | None = None,
    independent_requests: bool = False,
    **deployment: Any,
) -> Any:
    """For ray.serve.run(). `deployment` has Ray's own options, such as num_replicas.

    A replica in which one run takes longer than `timeout_s` counts as broken.
    A plan that keeps state needs `independent_requests`, and then starts each request from the first state.
    """
    if engine._plan.has_state and not independent_requests:
        raise InvalidError(
            "the plan keeps state, which would pass from one client's request to another's; build it "
            "without `states` so that requests carry their own, or give independent_requests=True to start "
            "each afresh"
        )
    if max_batch_size is not None and max_batch_size < 1:
        raise InvalidError(f"max_batch_size is {max_batch_size}; give 1 to run each request alone, or more")
    engine, deployment = with_gpus(engine, deployment)
    deployment.setdefault("max_ongoing_requests", 2 * (max_batch_size or DEFAULT_BATCH_SIZE))
    deployment.setdefault("health_check_period_s", 2)
    return serve.deployment(Model, name=name, **deployment).bind(
        engine, name, max_batch_size, batch_wait_s, max_request_bytes, timeout_s
    )


def start(
    engine: Engine,
    name: str = "model",
    *,
    host: str = "127.0.0.1",
    port: int = 8000,
    timeout_s: float = 30,
    **options: Any,
) -> Any:
    """Serves until this process ends, and gives Ray's handle. `options` are those of application()."""
    app = application(engine, name, timeout_s=timeout_s, **options)
    # Without a timeout, a request whose replica dies may never be answered.
    serve.start(http_options={"host": host, "port": port, "request_timeout_s": timeout_s})
    return serve.run(app)
