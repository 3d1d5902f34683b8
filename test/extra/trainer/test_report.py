import base64
import io
import re
from html.parser import HTMLParser

import numpy as np
import pytest
from PIL import Image

from extra.trainer.inputs import gather_inputs
from extra.trainer.report import page as report
from test.sources import arrays

RESULT = dict.fromkeys(("accuracy", "accuracy_no_tta", "test_images", "seed", "steps", "train_seconds"), 1)
RESULT |= {"preset": "<b>", "backend": "CPU", "images_per_second": 1}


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
    text = report.render(RESULT, gather_inputs(splits["train"], (x, y), None, names), np.ones((1, 2)), logits)
    page = Page(text)
    assert "svg" in page.tags and "script" not in page.tags and all(link.startswith("data:") for link in page.links)
    assert set(names) <= set(page.texts) and not re.search(r"\bnan\b", re.sub('src=".*?"', "", text))
    pictures = [np.array(Image.open(io.BytesIO(base64.b64decode(link.split(",")[1])))) for link in page.links[1:]]
    np.testing.assert_array_equal(pictures, x[[9, 5]].transpose(0, 2, 3, 1))
