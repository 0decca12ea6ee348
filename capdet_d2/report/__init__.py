"""One HTML page that shows what a run has learned, and which classes to trust."""

from capdet_d2.report.page import REPORT, has_report, write_report

__all__ = ["REPORT", "has_report", "write_report"]
