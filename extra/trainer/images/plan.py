"""The plan of a run on images, and the test-time views that follow from it."""

from extra.trainer.images.preparation import Preparation
from extra.trainer.images.splits import ImageSplits
from extra.trainer.images.views import PLAIN, Views
from extra.trainer.plan import Plan

ImagePlan = Plan[ImageSplits, Preparation]


def views_of(plan: ImagePlan) -> Views:
    """A model is shown only the flips and shifts that it was trained on. Of `augment`, only the user can say that."""
    recipe = plan.recipe
    if not recipe.tta:
        return PLAIN
    known = recipe.given if plan.hooks.augment else {"shift", "flip"}
    return Views.of(shift=recipe.shift > 0 and "shift" in known, flip=bool(recipe.flip) and "flip" in known)
