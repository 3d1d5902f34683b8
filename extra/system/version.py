"""The one place that states tinyfeed's version."""

VERSION = "0.3.0"
