"""What the Audit tab was asked to read, and the way from that to the dataset's file."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import asdict, dataclass, field
from pathlib import Path
from tempfile import TemporaryDirectory

from workbench.core.record import Record
from workbench.core.values import Json
from workbench.examples import SAMPLE_DATASET
from workbench.ui.audit_form import AuditOptions
from workbench.ui.draft import Draft, TemplateChoice
from workbench.ui.frame import Frame

_UPLOAD_GONE = "The uploaded dataset is not stored here. Upload it again, and press Audit."


@dataclass(frozen=True, kw_only=True)
class AuditJob(Record):
    """What an audit was given. Its result keeps this, so that its rows can be opened later."""

    view = "AuditJob"

    path: str
    upload_id: str
    upload_name: str
    max_length: int | None
    model: str
    template_choice: TemplateChoice | None
    protocol: str | None
    options: AuditOptions = field(default_factory=AuditOptions)

    @property
    def draft(self) -> Draft:
        return Draft(self.model, "", self.template_choice, self.protocol)

    @property
    def name(self) -> str:
        """What the user calls the dataset."""
        return self.upload_name or self.path or str(SAMPLE_DATASET)

    @property
    def arguments(self) -> Json:
        """Those of `wb.audit` that are plain values."""
        return {"protocol": self.protocol, "max_length": self.max_length, **asdict(self.options)}


def scratch_folder(frame: Frame) -> TemporaryDirectory[str]:
    """A folder on the store's disk, as a hard link needs."""
    return TemporaryDirectory(dir=frame.store.made_folder())


@contextmanager
def dataset_of(job: AuditJob, frame: Frame) -> Iterator[str | Path]:
    """The job's file. An upload is linked under its own name, so that messages have that."""
    if job.path:
        frame.settings.require_local("Reading a path")
        yield Path(job.path) if job.path == "-" else job.path  # Never standard input.
    elif not job.upload_id:
        yield SAMPLE_DATASET
    else:
        with scratch_folder(frame) as folder:
            link = Path(folder, Path(job.upload_name).name)
            link.hardlink_to(frame.store.content(job.upload_id, _UPLOAD_GONE))
            yield link
