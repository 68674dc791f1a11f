"""Each released name is there, with its arguments, and each record with its members and keys."""

import inspect
import json

import pytest

import workbench as wb
from tests.released import samples, surface
from tests.released.samples import ANSWER, CASES, CHAT, REQUEST, SHOUTING, TEMPLATE, Careless
from workbench import widgets

BRIEF = {"runs": 2, "warmup": 0}
DETAILED = {**REQUEST, "logprobs": True, "top_logprobs": 1}
OPTIONS = {
    **REQUEST,
    "stream_options": {"include_usage": True},
    "response_format": {"type": "text"},
    "structured_outputs": {"choice": ["Six."]},
}

# Between them, these hold an object of every kind that the release could return.
WITHOUT_MODEL = {
    "capabilities": lambda: wb.Template(TEMPLATE).capabilities,
    "check_parser": lambda: wb.check_parser(ANSWER, "hermes", parser=Careless),
    "compare_parser": lambda: wb.compare_parser(ANSWER, "hermes", parser=Careless),
    "error": lambda: wb.WorkbenchError("No."),
    "finding": lambda: wb.lint("{{ messages[0].content }}")[0],
    "media_policy": lambda: wb.MediaPolicy(),
    "parse": lambda: wb.parse(samples.ANSWER_TOKENS, "hermes"),
    "profile_comparison": lambda: stored_profile().compare(stored_profile()),
    "proxied_trace": lambda: wb.Trace.load(CASES / "trace-v1-proxied.json"),
    "render": lambda: wb.render(REQUEST, TEMPLATE),
    "stream_parser": lambda: wb.StreamParser("hermes"),
    "template": lambda: wb.Template(TEMPLATE),
}
WITH_MODEL = {
    "audit": lambda model: wb.audit(samples.DATASET, model, max_length=16, workers=1),
    "compare_prefix": lambda model: wb.compare_prefix(CHAT, model, completion="Ten."),
    "converted_trace": lambda model: wb.trace(samples.LLAMA_STACK_REQUEST, model),
    "diff": lambda model: wb.diff(CHAT, model, SHOUTING),
    "failed_trace": lambda model: wb.trace([samples.user("a" * 2000)], model),
    "generate": lambda model: wb.Pipeline(model).generate("Tide?"),
    "pipeline": lambda model: wb.Pipeline(model),
    "profile": lambda model: wb.profile(REQUEST, model, operators=True, **BRIEF),
    "sweep": lambda model: wb.sweep(REQUEST, model, batch_size=[1, 2], **BRIEF),
    "tokenize": lambda model: wb.tokenize(wb.render(samples.EXAMPLE, model), model),
    "trace": lambda model: wb.trace(DETAILED, model),
    "trace_options": lambda model: wb.trace(OPTIONS, model, generate=False),
}


def stored_profile():
    return wb.Profile.load(CASES / "profile-v1.json")


def members_by_path(name, record):
    """Return the members of the first object of each class that a record holds."""
    first_of_class = {}
    for path, value in surface.reachable(record, name):
        first_of_class.setdefault(type(value), (path, surface.members_of(value)))
    return dict(first_of_class.values())


def assert_members_kept(name, record):
    today = members_by_path(name, record) if surface.IS_RECORDING else None
    for path, members in surface.released("members", name, today).items():
        values = surface.objects_at(record, path.split(".")[1:])
        assert values, f"there is nothing at {path}"
        for member in members:
            found = getattr(values[0], member)
            if inspect.ismethod(found):
                assert_method_kept(path, member, found)


def assert_method_kept(path, member, method):
    """Methods that every record shares are recorded once, and the others for each place."""
    shared = ("from_dict", "to_dict", "to_html", "to_json")
    owner = "record" if member in shared else path
    surface.assert_signature_kept(f"{owner}.{member}", method)


def assert_serialises(name, record):
    data = json.loads(record.to_json())
    surface.assert_keys_kept(name, data)
    assert record.to_dict() == data
    assert json.loads(record.to_json(indent=2)) == data
    assert type(record).from_dict(data).to_dict() == data


def assert_record_kept(name, record):
    assert_members_kept(name, record)
    members = surface.RELEASED["members"][name][name]
    if "to_json" in members:
        assert_serialises(name, record)
    if "to_dataframe" in members:
        table = record.to_dataframe()
        assert len(table) > 0
        surface.assert_columns_kept(name, [str(table.index.name), *table.columns])


@pytest.mark.parametrize("module", [wb, widgets], ids=["workbench", "widgets"])
def test_each_name_is_exported_with_its_arguments(module):
    surface.assert_kept("names", module.__name__, module.__all__)
    for name in surface.RELEASED["names"][module.__name__]:
        exported = getattr(module, name)
        assert name in dir(module)
        surface.assert_signature_kept(name, exported)


@pytest.mark.parametrize("name", WITHOUT_MODEL)
def test_a_record_that_needs_no_model(name):
    assert_record_kept(name, WITHOUT_MODEL[name]())


@pytest.mark.model
@pytest.mark.parametrize("name", WITH_MODEL)
def test_a_record_of_a_model(name, model):
    assert_record_kept(name, WITH_MODEL[name](model))


@pytest.mark.model
def test_the_records_of_a_generation_and_of_media(vision_model):
    pipeline = wb.Pipeline(vision_model)  # Its cache is empty, so the image is encoded.
    trace = wb.trace(samples.request_with(samples.image_part()), pipeline)
    assert_record_kept("media", trace.media)
    assert_record_kept("vision_generation", trace.generation)
