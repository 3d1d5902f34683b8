"""Files from the Hugging Face hub, through huggingface_hub, with its own cache, tokens and variables."""

import contextlib
import os
from collections.abc import Iterator, Sequence
from pathlib import Path

from extra.errors import DatasetError, TrainingError

GIVE_A_FOLDER = "give a folder that holds the files"


def is_offline() -> bool:
    return os.environ.get("TINYFEED_OFFLINE", "").lower() not in ("", "0", "false", "no", "off")


@contextlib.contextmanager
def _explained(repository: str, kind: str, revision: str | None, instead: str, download: bool = True) -> Iterator[None]:
    """Turns the library's errors into ours, each with its cause and its remedy. `instead` does without a download."""
    from huggingface_hub import constants, errors  # which takes a while to import

    try:
        yield
    except Exception as error:  # the library passes on the errors of the disk, and of whichever HTTP client it uses
        what = f"the {kind} {repository}{f'@{revision}' * bool(revision)}"
        bans = {"download=False": not download, "TINYFEED_OFFLINE=1": is_offline()}
        bans["HF_HUB_OFFLINE=1"] = constants.HF_HUB_OFFLINE
        status = error.response.status_code if isinstance(error, errors.HfHubHTTPError) else None
        if isinstance(error, errors.HFValidationError):
            message = f"{repository!r} is not the name of a {kind} on the hub. Give it as OWNER/NAME."
        elif isinstance(error, errors.GatedRepoError):
            message = f"Access to {what} is gated. Accept its terms on huggingface.co, and set HF_TOKEN."
        elif status in (401, 403, 404):
            message = f"The hub does not give {what} (HTTP {status}). Check the name, or set HF_TOKEN if it is private."
        elif ban := next((name for name, applies in bans.items() if applies), None):
            message = f"{ban} forbids a download, and {what} is not in the hub's cache. Allow it once, or {instead}."
        else:
            cause = (str(error.__cause__ or error).strip() or type(error).__name__).splitlines()[0][:160]
            message = f"Could not download {what} ({cause}). Check the name, the network and the disk, or {instead}."
        raise (DatasetError if kind == "dataset" else TrainingError)(message) from None


def dataset_folder(repository: str, patterns: Sequence[str] | None, revision: str | None, download: bool) -> Path:
    """The folder with those files of a set that match `patterns`. It is named by its commit."""
    import huggingface_hub as hub

    with _explained(repository, "dataset", revision, GIVE_A_FOLDER, download):
        wanted, local = list(patterns) if patterns else None, is_offline() or not download
        return Path(
            hub.snapshot_download(
                repository, repo_type="dataset", revision=revision, allow_patterns=wanted, local_files_only=local
            )
        )


def model_file(
    repository: str, file: str, revision: str | None, instead: str = GIVE_A_FOLDER, download: bool = True
) -> Path | None:
    """One file of a model, in a folder that is named by its commit, or None if the repository has no such file."""
    import huggingface_hub as hub

    with _explained(repository, "model", revision, instead, download):
        try:
            if is_offline() or not download:  # hf_hub_download opens a connection even with local_files_only
                raise hub.errors.LocalEntryNotFoundError(file)
            return Path(hub.hf_hub_download(repository, file, revision=revision))
        except hub.errors.LocalEntryNotFoundError:
            if not (cached := hub.try_to_load_from_cache(repository, file, revision=revision)):
                raise
            return Path(cached) if isinstance(cached, str) else None  # the cache remembers absent files
        except hub.errors.EntryNotFoundError:
            return None
