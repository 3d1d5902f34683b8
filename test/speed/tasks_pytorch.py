"""What a PyTorch user would write: python -m test.speed.tasks_pytorch tags|numbers FOLDER LABELS OUT.

The features are those of `finetune`, and the penalty is chosen by cross-validation. OUT gets the test score, and the
processor's seconds that the head took on its main thread.
"""

import csv
import sys
import time
from pathlib import Path

import numpy as np
import torch
import transformers
from PIL import Image
from sklearn.linear_model import LogisticRegression, RidgeCV
from sklearn.metrics import average_precision_score, r2_score
from sklearn.model_selection import KFold
from sklearn.preprocessing import MultiLabelBinarizer, StandardScaler
from threadpoolctl import threadpool_limits

MEAN, STD = 255 * torch.tensor([[0.485, 0.456, 0.406], [0.229, 0.224, 0.225]])[..., None, None]


@torch.inference_mode()
def features(paths):
    model, rows = transformers.AutoModel.from_pretrained("facebook/dinov2-small").eval(), []
    for at in range(0, len(paths), 8):
        pictures = (Image.open(path).resize((224, 224), Image.Resampling.BICUBIC) for path in paths[at : at + 8])
        x = torch.tensor(np.stack([picture.convert("RGB") for picture in pictures])).permute(0, 3, 1, 2)
        tokens = model((x - MEAN) / STD).last_hidden_state
        rows.append(torch.cat([tokens[:, 0], tokens[:, 1:].mean(1), tokens[:, 1:].amax(1)], 1))
    return torch.cat(rows).numpy()


def logits(x, y, others, penalties):
    """For each penalty and tag. Each fit starts from the last, on one thread, which is fastest for so small a one."""
    answers = np.empty((len(penalties), len(others), y.shape[1]))
    with threadpool_limits(1):
        for tag, own in enumerate(y.T):
            model = LogisticRegression(max_iter=1000, warm_start=True)
            for at, inverse in enumerate(penalties):
                answers[at, :, tag] = model.set_params(C=inverse).fit(x, own).decision_function(others)
    return answers


def main(task, folder, labels, out):
    names, cells, splits = np.array([*csv.reader(Path(labels).read_text().splitlines())][1:]).T
    x, train = features([Path(folder, name) for name in names]), splits == "train"
    x, started = StandardScaler().fit(x[train]).transform(x), time.thread_time()
    if task == "numbers":
        y = cells.astype(float)
        score = r2_score(y[~train], RidgeCV(np.logspace(0, 5, 11)).fit(x[train], y[train]).predict(x[~train]))
    else:
        y, penalties = MultiLabelBinarizer().fit_transform([cell.split() for cell in cells]), np.logspace(-3.5, -1.5, 5)
        (known, tags), held = (x[train], y[train]), np.empty((len(penalties), train.sum(), y.shape[1]))
        for fitted, judged in KFold(5, shuffle=True, random_state=0).split(known):
            held[:, judged] = logits(known[fitted], tags[fitted], known[judged], penalties)
        best = penalties[np.argmax([average_precision_score(tags, each) for each in held])]
        score = average_precision_score(y[~train], logits(known, tags, x[~train], [best])[0])
    Path(out).write_text(f"{score} {time.thread_time() - started}")


if __name__ == "__main__":
    main(*sys.argv[1:])
