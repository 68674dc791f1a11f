"""Notebook widgets. Each shows one record, and has a `selection` to read, set and link."""

from workbench.widgets.views import (
    ParserWidget,
    ProfileWidget,
    TemplateWidget,
    TokenWidget,
    TraceWidget,
    link,
)

__all__ = ["ParserWidget", "ProfileWidget", "TemplateWidget", "TokenWidget", "TraceWidget", "link"]
