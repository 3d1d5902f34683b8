"""Files from the Hugging Face hub, through huggingface_hub, with its own cache, tokens and variables."""

import os
from collections.abc import Sequence
from pathlib import Path

from extra.errors import DatasetError


def is_offline() -> bool:
    return os.environ.get("TINYFEED_OFFLINE", "").lower() not in ("", "0", "false", "no", "off")


def snapshot(
    repository: str, kind: str, patterns: Sequence[str] | None, revision: str | None = None, download: bool = True
) -> Path:
    """The folder with those files of a "model" or "dataset" that match `patterns`. It is named by its commit."""
    import huggingface_hub
    from huggingface_hub import errors

    what = f"the {kind} {repository}"
    try:
        return Path(
            huggingface_hub.snapshot_download(
                repository,
                repo_type=kind,
                revision=revision,
                allow_patterns=list(patterns) if patterns else None,
                local_files_only=is_offline() or not download,
            )
        )
    except errors.HFValidationError:
        raise DatasetError(f"{repository!r} is not the name of a {kind} on the hub. Give it as OWNER/NAME.") from None
    except errors.GatedRepoError:
        raise DatasetError(
            f"Access to {what} is gated. Accept its terms on huggingface.co, and set HF_TOKEN."
        ) from None
    except (errors.RepositoryNotFoundError, errors.RevisionNotFoundError):
        raise DatasetError(f"The hub does not have {what}. Check its name, or set HF_TOKEN if it is private.") from None
    except Exception as error:  # the library passes on the errors of whichever HTTP client it uses
        if is_offline() or not download:
            raise DatasetError(
                f"{'TINYFEED_OFFLINE=1' if download else 'download=False'} forbids a download, and {what} is not in "
                "the hub's cache. Allow it once, or give a folder that holds the files."
            ) from None
        cause = (str(error.__cause__ or error).strip() or type(error).__name__).splitlines()[0][:160]
        raise DatasetError(
            f"Could not download {what} ({cause}).\nCheck the network, or give a folder that holds the files."
        ) from None
