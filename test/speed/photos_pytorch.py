"""What a PyTorch user would write: python -m test.speed.photos_pytorch head|full FOLDER [SEED]. Prints the accuracy."""

import math
import random
import sys
from pathlib import Path

import numpy as np
import torch
from PIL import Image, ImageOps


def listed(folder, split):
    paths, classes = (
        sorted(Path(folder, split).glob("*/*")),
        sorted(path.name for path in Path(folder, "train").iterdir()),
    )
    return paths, np.array([classes.index(path.parent.name) for path in paths])


def opened(path):
    return ImageOps.exif_transpose(Image.open(path)).convert("RGB")


@torch.inference_mode()
def head(folder):
    import transformers
    from sklearn.linear_model import LogisticRegression

    model = transformers.AutoModel.from_pretrained("facebook/dinov2-small").eval()
    processor = transformers.BitImageProcessorPil.from_pretrained("facebook/dinov2-small")

    def features(paths):
        pieces = (processor([*map(opened, paths[at : at + 8])], return_tensors="pt") for at in range(0, len(paths), 8))
        return np.concatenate([model(**piece).pooler_output.numpy() for piece in pieces])

    (train, y), (test, y_test) = listed(folder, "train"), listed(folder, "test")
    return LogisticRegression(max_iter=1000).fit(features(train), y).score(features(test), y_test)


def full(folder, seed=0):
    """The recipe of `finetune` for a ResNet. Pictures are decoded once, as ours are, and cropped from the whole."""
    from extra.data.images import Rule, to_pixels
    from extra.trainer.presets import FINETUNING
    from test.support.hub import import_timm

    torch.manual_seed(int(seed)), random.seed(int(seed))
    recipe, rule = FINETUNING["resnet"], Rule(crop=0.95, filter="bicubic", centre="round")
    (paths, y), (test, y_test) = listed(folder, "train"), listed(folder, "test")
    x, y, y_test = [*map(opened, paths)], torch.tensor(y), torch.tensor(y_test)
    x_test = torch.tensor(np.stack([to_pixels(Image.open(path), (3, 224, 224), rule=rule) for path in test]))
    model = import_timm().create_model("hf-hub:timm/resnet18.a1_in1k", pretrained=True, num_classes=int(y.max()) + 1)
    mean, std = (255 * torch.tensor(model.pretrained_cfg[key])[:, None, None] for key in ("mean", "std"))
    body = [
        weight
        for name, weight in model.to(memory_format=torch.channels_last).named_parameters()
        if not name.startswith("fc")
    ]
    groups = [{"params": body, "lr": recipe.adam_lr * recipe.body_share}, {"params": model.fc.parameters()}]
    optimizer, steps = torch.optim.AdamW(groups, recipe.adam_lr, fused=True), recipe.total_steps(len(y))
    rise = recipe.warmup * steps
    schedule = torch.optim.lr_scheduler.LambdaLR(
        optimizer,
        lambda at: min(1, (at + 1) / rise) if at < rise else (1 + math.cos(math.pi * (at - rise) / (steps - rise))) / 2,
    )

    def logits(images):
        return model(((images - mean) / std).contiguous(memory_format=torch.channels_last))

    def cropped(image):
        side, skew = random.uniform(recipe.crop_scale, 1) ** 0.5, (4 / 3) ** random.uniform(-0.5, 0.5)
        height = min(image.height, min(image.size) * side / skew)
        width = min(image.width, min(image.size) * side * skew)
        top, left = random.uniform(0, image.height - height), random.uniform(0, image.width - width)
        image = image.resize((224, 224), Image.Resampling.BILINEAR, (left, top, left + width, top + height))
        image = torch.tensor(np.array(image)).permute(2, 0, 1)[None].float()
        return image.flip(3) if random.random() < 0.5 else image

    for _ in range(int(recipe.epochs)):
        for rows in torch.randperm(len(y)).split(recipe.batch_size)[: len(y) // recipe.batch_size]:
            optimizer.zero_grad()
            found = logits(torch.cat([cropped(x[row]) for row in rows]))
            torch.nn.functional.cross_entropy(found, y[rows], label_smoothing=recipe.label_smoothing).backward()
            optimizer.step(), schedule.step()
    model.eval()
    with torch.inference_mode():
        return (torch.cat([logits(piece) for piece in x_test.split(16)]).argmax(1) == y_test).float().mean().item()


if __name__ == "__main__":
    print({"head": head, "full": full}[sys.argv[1]](*sys.argv[2:]))
