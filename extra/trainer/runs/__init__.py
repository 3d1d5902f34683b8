"""The run folder: claiming it, its checkpoints, and the files of a finished run."""
