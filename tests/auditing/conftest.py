from functools import partial

import pytest

import workbench as wb
from tests.auditing.samples import TEMPLATE


@pytest.fixture
def audit(tokenizer):
    return partial(wb.audit, model=tokenizer, template=TEMPLATE, workers=1)
