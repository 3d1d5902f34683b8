"""The one place that states tinyfeed's version."""

VERSION = "0.1.0"
