"""Limits on untrusted input. docs/limits.md explains each."""

MB = 2**20

FILE_BYTES = 256 * MB
JSON_DEPTH = 100
ROW_CHARS = 32 * MB
PACKED_VALUES = 20_000_000  # In a saved trace, once it is unpacked.

TEMPLATE_CHARS = MB
TEMPLATE_TOKENS = 50_000  # Jinja's. A line of text or an escape in a string counts as one.
TEMPLATE_BRANCHING = 1_000_000  # Its `if`s times its variables.
COMPILE_SECONDS = 4.0
COMPILED_CHARS = 8 * MB  # Of the Python code that a template becomes.
CACHED_TEMPLATE_CHARS = 32 * MB  # Of sources and their code.
PROBE_SECONDS = 8.0  # For all the renders of one probe or lint.
GGUF_VALUES = 4_000_000
RENDER_SECONDS = 4.0
RENDER_SECONDS_PER_MESSAGE = 0.001
RENDER_CHARS = 32 * MB
RENDER_ITEMS = 2_000_000
RENDER_NUMBER_BITS = 16_384
RENDER_MEMORY_BYTES = 1024 * MB
MINIJINJA_STEPS = 2_000_000  # Its "fuel", for one render.

WORKERS = 3
WORK_SECONDS = 5.0  # More than RENDER_SECONDS, whose error can name the template's line.
WORK_SECONDS_PER_MB = 10.0
PARSER_WORK_SECONDS = 30.0  # More than SHRINK_SECONDS.
FIX_WORK_SECONDS = 60.0  # Each version of a template has PROBE_SECONDS of its own.
AUDIT_WORK_SECONDS = 60.0  # Rows come in batches, from several processes.
WORK_MEMORY_BYTES = 1280 * MB

MATCH_SECONDS = 1.0  # For a format's patterns in one parse, and again for the tools' schemas.
MATCH_SECONDS_PER_MB = 5.0
PATTERN_PARTS = 50_000
FORMAT_MARKERS = 256
MARKER_CHARS = 1000

PEER_SECONDS = 180.0
REPLAY_SECONDS = 20.0
SHORT_REPLAY_SECONDS = 180.0  # For an output short enough to try every cut.
SHRINK_SECONDS = 20.0

PROMPT_BYTES = 16 * MB
PROMPT_TOKENS = 2_500_000

MEDIA_BYTES = 64 * MB
MEDIA_ITEMS = 32  # Of one modality in one request, unless the policy says otherwise.
IMAGE_PIXELS = 64_000_000
AUDIO_SECONDS = 600
VIDEO_FRAMES = 20_000  # Decoded. Far fewer are sampled.
MEDIA_SECONDS = 30.0  # To fetch one item, and again to decode it.
REDIRECTS = 5

NEW_TOKENS = 2048  # When neither the request nor the model says.
REMOTE_SECONDS = 600.0  # Of silence from a server.
QUESTION_SECONDS = 5.0  # Of silence when the proxy asks its upstream for a prompt.
QUESTION_AGE_SECONDS = 600.0  # The age of a request after which it no longer does.
CACHED_MODELS = 2  # With their weights.
CACHED_ASSETS = 8  # Tokenizers, templates and processors.
CACHED_PREFIXES = 4
CACHED_CHECKPOINTS = 4  # For each prefix, of sliding windows and recurrent states.
CACHED_TOKENS = 32_768

BODY_BYTES = 64 * MB
WAITING_REQUESTS = 16
HISTORY_BYTES = 512 * MB
UPLOADS = 2000  # Media that were attached in the app.
UPLOADS_BYTES = 1024 * MB
WORKSPACE_BYTES = 1024 * MB  # Of all workspaces, with their results and datasets.
WORKSPACES = 1000
ANSWER_EVENTS = 200_000  # Recorded of one proxied answer.
ANSWER_CHOICES = 128
CHECKED_BYTES = 1024 * MB  # Of a compressed answer, searched for the operator's key.
SEARCHED_CHARS = 20_000  # Of a recorded request's messages, and again of its answer.
