"""One reader a file format. `readers.py` chooses among them. To add a format, see docs/extending.md."""
