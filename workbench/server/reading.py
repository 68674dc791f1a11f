"""What the endpoint makes of each route's requests, and which of them it must refuse."""

from dataclasses import replace

from workbench.core import limits
from workbench.core.errors import RequestError
from workbench.core.values import Json
from workbench.protocol.dialects import Conversion
from workbench.protocol.dialects.chains import as_referred_to, previous_id, stored_elsewhere
from workbench.protocol.logs.single import logged_bodies
from workbench.protocol.read import as_request
from workbench.protocol.request import ChatRequest
from workbench.protocol.routed import convert_native
from workbench.protocol.routes import COMPLETIONS, RESPONSES, TracedRoute
from workbench.server.history import History
from workbench.server.stored_responses import SEND_IT_ALL, StoredResponses

_COMPLETION_TOKENS = 16  # The default of OpenAI's and of vLLM's.


def read_chat(body: Json) -> ChatRequest:
    """A request to /v1/chat/completions. Unlike a file, it can't be a log's record of one."""
    if "messages" not in body and logged_bodies(body, "The body") is not None:
        raise RequestError("messages is missing. Send the request itself.", path="messages")
    return as_request(body)


def read_turn(body: Json, route: TracedRoute, history: History) -> Conversion:
    """A request to /v1/messages or /v1/responses, with what it refers to in the history."""
    if body.get("n") not in (None, 1):
        raise RequestError(f"{route.path} gives one answer. Remove n.", path="n")
    responses = StoredResponses(history)
    if route is RESPONSES:
        return _read_response(body, responses)
    conversion = convert_native(body, route)
    if not conversion.lacks_turns:
        return conversion
    return responses.with_thread(conversion, previous_id(body) or "")


def _read_response(body: Json, responses: StoredResponses) -> Conversion:
    if body.get("background"):
        message = "Nothing runs in the background here. Remove background, or stream."
        raise RequestError(message, path="background")
    whole = responses.with_items(body)
    conversion = convert_native(whole, RESPONSES)
    response_id = previous_id(body)
    if response_id is not None:
        conversion = responses.with_earlier_turns(conversion, response_id)
    stored = stored_elsewhere(conversion)
    if stored is not None:
        problem = f"{stored.path} needs something that is not stored here."
        raise RequestError(f"{problem} {SEND_IT_ALL}", path=stored.path)
    return conversion if whole is body else as_referred_to(conversion, body)


def read_completion(body: Json) -> list[Conversion]:
    """A request to /v1/completions, as one request for each of its prompts."""
    if body.get("suffix"):
        advice = "Write it into prompt, between the model's own markers for filling in the middle."
        raise RequestError(f"suffix is not supported. {advice}", path="suffix")
    if body.get("echo") and body.get("logprobs") is not None:
        message = "A prompt's own log-probabilities are not served. Remove echo or logprobs."
        raise RequestError(message, path="echo")
    prompts = body.get("prompt")
    if not isinstance(prompts, list) or len(prompts) < 2 or type(prompts[0]) is int:
        return [_completion(body)]
    if len(prompts) > limits.ANSWER_CHOICES:
        limit = f"the limit of {limits.ANSWER_CHOICES}"
        message = f"prompt holds {len(prompts):,} prompts, which is over {limit}. Send fewer."
        raise RequestError(message, path="prompt")
    conversions = []
    for index, prompt in enumerate(prompts):
        is_ids = isinstance(prompt, list) and prompt and all(type(item) is int for item in prompt)
        if not is_ids and not isinstance(prompt, str):
            path = f"prompt[{index}]"
            raise RequestError(f"{path} should be a string or a list of token ids.", path=path)
        conversions.append(_completion({**body, "prompt": prompt}))
    return conversions


def _completion(body: Json) -> Conversion:
    conversion = convert_native(body, COMPLETIONS)
    if "max_tokens" in body:  # A null asks for all that fits.
        return conversion
    return replace(conversion, converted=conversion.converted | {"max_tokens": _COMPLETION_TOKENS})
