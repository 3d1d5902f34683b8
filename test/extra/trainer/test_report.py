import base64
import io
import re
from html.parser import HTMLParser

import numpy as np
import pytest
from PIL import Image

from extra.trainer.report import pages
from extra.trainer.report.classes import LARGEST_MATRIX, ClassesReporter
from extra.trainer.runs.history import History
from extra.trainer.tasks.classes import Classes
from test.support.sources import arrays

RESULT = dict.fromkeys(("accuracy", "accuracy_no_tta", "test_images", "seed", "steps", "train_seconds"), 1)
RESULT |= {"preset": "<b>", "backend": "CPU", "images_per_second": 1, "scored_on": "test", "dataset": "<script>"}
RESULT |= {"model": None, "command": "<script>", "recipe": {"name": "<script>"}}


class Page(HTMLParser):
    def __init__(self, text):
        super().__init__()
        self.tags, self.links, self.texts = set(), [], []
        self.feed(text)

    def handle_starttag(self, tag, attributes):
        self.tags.add(tag)
        self.links += [value for name, value in attributes if name in ("src", "href")]

    def handle_data(self, text):
        self.texts.append(text)


@pytest.mark.parametrize("classes", [3, 100, 300])
def test_the_page_is_self_contained_and_names_stay_text(classes):
    splits, names = arrays((3, 8, 8), (600, 600), classes), [f'<script>"{i}&' for i in range(classes)]
    x, y = splits["test"]
    logits = np.eye(classes)[y]
    logits[[5, 9], (y[[5, 9]] + 1) % classes] = 2, 7
    task = Classes(names)
    history = History(2, 1, ClassesReporter.metric)
    history.extend(np.array([[1, 0.5, np.nan, np.nan], [0.5, 0.7, 0.6, 0.65]]))
    reporter = ClassesReporter(task)
    answers = task.answers(logits, logits)
    parts = reporter.page(answers, y, lambda row, caption: pages.figure(x[row], caption, "<script>"), {"test": y})
    text = pages.run_report(RESULT, history.rows(), reporter, "<script>", parts)
    assert text.count('<polyline class="line validation"') == 2
    cells = {(a, b) for a, b in zip(y, logits.argmax(1), strict=True)} if classes <= LARGEST_MATRIX else ()
    assert text.count('class="middle count') == len(cells)
    page = Page(text)
    assert "svg" in page.tags and "script" not in page.tags and all(link.startswith("data:") for link in page.links)
    assert set(names) <= set(page.texts) and not re.search(r"\bnan\b", re.sub('src=".*?"', "", text))
    pictures = [np.array(Image.open(io.BytesIO(base64.b64decode(link.split(",")[1])))) for link in page.links[1:]]
    np.testing.assert_array_equal(pictures, x[[9, 5]].transpose(0, 2, 3, 1))
