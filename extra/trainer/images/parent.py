"""The run that a run continues from: what it knows, and the checks that keep that from being lost."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from extra.data.dataset import Array
from extra.errors import UsageError
from extra.nets.backbone import Backbone
from extra.system.files import StrPath
from extra.system.options import option
from extra.system.progress import note
from extra.trainer.images.preparation import Preparation
from extra.trainer.images.rows import Images
from extra.trainer.images.seen import Seen
from extra.trainer.tasks import Task
from extra.trainer.tasks.labelled import Labelled, listed, places_of


@dataclass(frozen=True)
class Parent:
    path: Path
    task: Task
    preparation: Preparation
    seen: Seen | None
    digest: str  # of its weights
    tuned: bool  # whether its body has been trained too
    dropped: tuple[str, ...] = ()  # those of its names that the user gives up

    def check_folder(self, out: StrPath | None) -> None:
        if Path(out or "runs").expanduser().resolve().is_relative_to(self.path.resolve()):
            raise UsageError(
                f"The new run would be written into {self.path}, the run that it continues from, which is never "
                f"changed. Give a new folder as {option('out')}."
            )

    def seen_among(self, images: Images) -> Array:
        if self.seen is None:
            note(f"{self.path} did not record its training images, so some may be among those that are scored.")
            return np.zeros(len(images), bool)
        return self.seen.among(images)

    def check_names(self, task: Task, y: Array, names: Sequence[str] | None, source: str) -> None:
        """Training makes a model forget whatever it is no longer shown."""
        known = self.task.names
        drops = places_of(self.dropped, known)
        if (drops < 0).any():
            raise UsageError(
                f"{option('drop_class', self.dropped[drops.argmin()])} is none of the {self.task.noun} of {self.path}, "
                f"which are {listed(known, 12)}. Check its spelling."
            )
        if task.name != self.task.name or not isinstance(task, Labelled):
            return
        taught = [names[at] if names and at < len(names) else str(at) for at in task.taught(y).tolist()]
        has = np.isin(np.arange(len(known)), places_of(taught, known))
        if kept := [known[place] for place in drops.tolist() if has[place]]:
            raise UsageError(f"{source} still has {listed(kept)}. Take that out of it too, or do not drop it.")
        if lacking := [name for place, name in enumerate(known) if not has[place] and place not in drops]:
            raise UsageError(
                f"{source} has no training images of {len(lacking)} of the {task.noun} that {self.path} knows: "
                f"{listed(lacking, 12)}. A model forgets what it is no longer shown.",
                "Add the old photos to it, beside the new ones and with their labels. Or give "
                f"{option('drop_class', lacking[:12])}{' and the others' if len(lacking) > 12 else ''} to drop them.",
            )

    def hand_over(self, net: Backbone, task: Task) -> None:
        """Names the head's rows as the new task does, and says which are kept."""
        if task.name != self.task.name:
            net.head = net.classes = None
            note(f"{self.path} learnt {self.task.noun}, so only its body is kept, with a new head for the {task.noun}.")
            return
        places = places_of(self.task.names, task.names).tolist()
        net.classes = tuple(
            name if at < 0 else task.names[at] for name, at in zip(self.task.names, places, strict=True)
        )
        parts = {
            "Kept": [name for name in task.names if name in net.classes],
            "New": [name for name in task.names if name not in net.classes],
            "Dropped": [name for name in net.classes if name not in task.names],
        }
        told = (f"{word}: {listed(names, 30) or 'none'}." for word, names in parts.items() if names or word == "New")
        note(f"The head continues from that of {self.path}, by the names of its {task.noun}. {' '.join(told)}")
