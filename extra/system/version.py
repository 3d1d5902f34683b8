"""The one place that states tinyfeed's version."""

VERSION = "0.4.0"
