"""Recording exchanges: each is written at once, without its keys, and analysed later."""

import asyncio
import logging
import threading
import traceback
from collections.abc import Callable
from concurrent.futures import Future, ThreadPoolExecutor, wait
from dataclasses import replace

from starlette.requests import Request

from workbench.core.errors import WorkbenchError
from workbench.core.finding import Finding
from workbench.core.secrets import prompt_parts
from workbench.core.urls import api_base, without_secrets
from workbench.protocol.dialects.anthropic_request import PREVIOUS_MESSAGE
from workbench.protocol.dialects.chains import PREVIOUS_ID
from workbench.protocol.events import TimedChunk
from workbench.protocol.routes import CHAT, TOKEN_IDS, api_path, route_named
from workbench.server.answer import Answer
from workbench.server.body import Body
from workbench.server.entry import Entry, answer_summary, request_summary, trace_entry
from workbench.server.errors import HttpError
from workbench.server.history import History
from workbench.server.index import State
from workbench.server.keys import Keys, body_keys, client_keys, decoded_if_small, operator_keys
from workbench.server.settings import Settings
from workbench.server.stream_mender import MENDED
from workbench.tracing.capture import Capture
from workbench.tracing.served import client_left, not_recorded
from workbench.tracing.trace import Trace

_WRITING_THREADS = 8
_ROUTE_CHARS = 200
_IDLE_SECONDS = 2.0  # Between looks for what other apps have left in the folder.
_INTERRUPTED = not_recorded("The workbench stopped before it had recorded the whole answer.")
_REFUSAL_CODES = {
    400: "invalid-request",
    404: "model-error",
    413: "invalid-request",
    429: "queue-full",
}

_log = logging.getLogger(__name__)


class Recorder:
    """The threads that write exchanges, and the one that has them analysed."""

    def __init__(self, settings: Settings, history: History) -> None:
        self.settings = settings
        self.history = history
        self.writers = ThreadPoolExecutor(_WRITING_THREADS, "recording")
        self.has_work = threading.Event()
        self._stopped = threading.Event()

    def begin(self, request: Request, body: Body) -> "Recording":
        """Start to record a request."""
        our_keys = operator_keys(self.settings)
        if self.settings.key:
            our_keys.add(self.settings.key)
        their_keys = client_keys(request.headers.items(), request.url.query)
        route_name = f"{request.method} {api_path(request.scope['path'])}"
        return Recording(self, body, [our_keys, their_keys], route_name)

    def start(self) -> None:
        """Analyse in the background whatever waits, also from before a restart."""
        self._stopped.clear()
        threading.Thread(target=self._analyse, name="analysis", daemon=True).start()

    def stop(self) -> None:
        """Stop analysing. What still waits is on disk, for the next app."""
        self._stopped.set()
        self.history.abandon_analyses()
        self.has_work.set()

    def _analyse(self) -> None:
        last_problem = None
        while not self._stopped.is_set():
            self.has_work.clear()
            try:
                self._catch_up()
            except Exception as error:  # The disk may be full now, and have room later.
                if str(error) != last_problem:
                    _log.warning("Recorded requests are waiting to be analysed: %s", error)
                last_problem = str(error)
            self.has_work.wait(_IDLE_SECONDS)

    def _catch_up(self) -> None:
        if not self.history.folder.is_dir():
            return
        self.history.refresh()
        while not self._stopped.is_set():
            if not self.history.analyse_next() and not self.history.read_next():
                return


class Recording:
    """One exchange on its way into the history. A failure to record never fails the request.

    The request is written when it arrives, and again with its outcome. Await that second write
    before the client has the end of its answer: then no kill can lose an answered request.

    Of a route that is not traced, only the name and the status are kept: its bodies may be files,
    or keys that we don't know.
    """

    def __init__(
        self, recorder: Recorder, body: Body, key_groups: list[set[str]], route_name: str
    ) -> None:
        self.route = route_named(route_name)
        if self.route is TOKEN_IDS and recorder.settings.upstream:
            self.route = None
        self.is_traced = self.route is not None
        self._route_name = self.route.name if self.route else route_name
        self._recorder = recorder
        self._history = recorder.history
        self._name, self._time = recorder.history.new_name()
        self._body = body if self.is_traced else Body(b"", "")
        self._key_groups = key_groups
        self._keys = Keys(*key_groups)  # `_open` adds those in the body.
        self._is_finished = False
        self._opened = recorder.writers.submit(self._guarded, self._open)

    def blank(self, text: str) -> str:
        """A message without this exchange's keys."""
        return self._keys.text(text)

    def log_failure(self, what: str) -> None:
        """Log the exception that is being handled, without the keys."""
        _log.error("%s\n%s", what, self.blank(traceback.format_exc()))

    async def finish(
        self,
        answer: Answer | None = None,
        *,
        failure: Finding | None = None,
        is_abandoned: bool = False,
    ) -> None:
        """Record the outcome. Only the first call counts. Cancelling does not stop the write."""
        written = self.finish_soon(answer, failure=failure, is_abandoned=is_abandoned)
        if written is not None:
            await asyncio.shield(asyncio.wrap_future(written))

    def finish_soon(
        self,
        answer: Answer | None = None,
        *,
        failure: Finding | None = None,
        is_abandoned: bool = False,
    ) -> Future[None] | None:
        """As `finish`, without waiting for the write."""
        if self._is_finished:
            return None
        self._is_finished = True

        def close() -> None:
            wait([self._opened])  # It was queued first, so it has a thread.
            self._end(lambda: self._close(answer, failure, is_abandoned))

        return self._recorder.writers.submit(close)

    def interrupt(self, answer: Answer) -> None:
        """Record the part of an answer that has come, unless the outcome is recorded already."""
        self.finish_soon(answer, failure=_INTERRUPTED)

    def finish_with(self, trace: Trace) -> None:
        """Record the trace of a request that we answered ourselves. This waits for the disk."""
        self._is_finished = True
        wait([self._opened])
        self._end(lambda: self._store_trace(trace))

    def _end(self, write: Callable[[], None]) -> None:
        if not self._guarded(write):  # The request itself may have been written.
            self._guarded(lambda: self._history.release(self._name))

    def _guarded(self, write: Callable[[], None]) -> bool:
        """Whether a write succeeded. A failure is only logged."""
        try:
            write()
        except WorkbenchError as error:
            _log.warning("A request was not recorded: %s", self.blank(str(error)))
        except Exception:
            self.log_failure("A request was not recorded")
        else:
            return True
        return False

    def _open(self) -> None:
        sent_text, error = self._body.text()
        sent = decoded_if_small(sent_text)
        self._keys = Keys(*self._key_groups, body_keys(sent_text, sent))
        text = self.blank(sent_text)
        is_prompt_blanked = False
        if text != sent_text:
            blanked = decoded_if_small(text)
            is_prompt_blanked = sent is None or prompt_parts(blanked) != prompt_parts(sent)
            sent = blanked
        route_name = self.blank(self._route_name)[:_ROUTE_CHARS]
        self._summary, self._searched = request_summary(
            sent, text, self._time, route_name, self.route
        )
        settings = self._recorder.settings
        capture = Capture(
            body=text,
            is_readable=error is None,
            is_prompt_blanked=is_prompt_blanked,
            route=None if self.route is CHAT else route_name,
        )
        if error is not None:
            capture = replace(capture, findings=[self._blanked(refusal_finding(error))])
        if settings.upstream:
            upstream = without_secrets(api_base(settings.upstream))
            model = settings.model
            capture = replace(capture, upstream=upstream, model=model, template=settings.template)
        self._capture = capture
        self._store("open", replace(capture, failure=_INTERRUPTED))

    def _close(self, answer: Answer | None, failure: Finding | None, is_abandoned: bool) -> None:
        capture = replace(self._capture, is_abandoned=is_abandoned)
        if failure is not None:
            capture = replace(capture, failure=self._blanked(failure))
        if answer is not None:
            events, cut = answer.events()
            chunks = self._keys.events(events)
            capture = replace(capture, status=answer.status, chunks=chunks)
            if cut is not None:
                findings = [*capture.findings, self._blanked(cut)]
                capture = replace(capture, findings=findings, is_cut=True)
            if answer.is_mended:
                capture = replace(capture, findings=[*capture.findings, MENDED])
        self._store("waiting", capture)

    def _store_trace(self, trace: Trace) -> None:
        trace = replace(trace, route=self._capture.route)
        if trace.failure is not None and not trace.choices:
            trace = replace(trace, raw_body=self._capture.body)
        entry = trace_entry(trace, self._summary)
        # A compact file may hold a text in another form, so the texts are searched themselves.
        texts = [entry.data.decode(), trace.prompt.text if trace.prompt else ""]
        texts += [choice.generation.text for choice in trace.choices]
        if all(self.blank(text) == text for text in texts):
            self._history.store(self._name, "analysed", entry)
        else:
            self._store("waiting", self._capture_of(trace))

    def _capture_of(self, trace: Trace) -> Capture:
        """A run that holds a key, as a capture. Its tokens would spell the key, blanked or not."""
        note = not_recorded(
            "The request or its answer held a key. The prompt was rendered again without it, and "
            "the generated tokens were left out."
        )
        capture = replace(
            self._capture,
            model=trace.model,
            template=self._recorder.settings.template_of(trace.model),
            failure=trace.failure and self._blanked(trace.failure),
            findings=[note],
        )
        if trace.response is None:
            return capture
        response = trace.response.model_dump_json(exclude={"choices": {"__all__": {"logprobs"}}})
        return replace(capture, status=200, chunks=self._keys.events([TimedChunk(0, response)]))

    def _store(self, state: State, capture: Capture) -> None:
        summary = self._summary | answer_summary(capture)
        if state == "open":
            summary["owner"] = self._history.owner
        self._history.store(self._name, state, Entry.of(capture.to_json(), summary, self._searched))
        if state == "waiting":
            self._recorder.has_work.set()

    def _blanked(self, finding: Finding) -> Finding:
        path = finding.path and self.blank(finding.path)
        subject = finding.subject and self.blank(finding.subject)
        return replace(finding, message=self.blank(finding.message), path=path, subject=subject)


def refusal_finding(error: Exception) -> Finding:
    """The finding for the error with which a request was turned away."""
    refusal = HttpError.of(error)
    if refusal.status == 499:
        return client_left("before the answer began")
    code = _REFUSAL_CODES.get(refusal.status, "server-error")
    if refusal.param in (PREVIOUS_ID, PREVIOUS_MESSAGE):
        code = "invalid-request"
    return Finding(code, "error", str(refusal), "request", path=refusal.param)
