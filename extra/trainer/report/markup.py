"""What our pages share: their frame, their style, and pictures that are embedded in them."""

import base64
import io
from html import escape

from extra.data.dataset import Array
from extra.data.images import to_picture
from extra.trainer.report import charts

_STYLE = """
body { font: 15px/1.45 system-ui, sans-serif; color: #1c2530; background: #fff;
       max-width: 1000px; margin: 24px auto; padding: 0 16px }
h1 { font-size: 26px; margin-bottom: 4px; overflow-wrap: anywhere } h2 { font-size: 18px; margin: 28px 0 8px }
p { color: #55616e; margin: 4px 0 10px; overflow-wrap: anywhere }
figure { display: inline-block; width: 112px; margin: 0 10px 12px 0; vertical-align: top;
         font-size: 12px; overflow-wrap: anywhere }
img { width: 112px; display: block } .small { image-rendering: pixelated }
figure b { color: #c8402e } figure small { color: #55616e; font-size: 11px }
td, th { text-align: left; padding: 2px 18px 2px 0; overflow-wrap: anywhere }
.wide { overflow-x: auto } .tinyfeed .wide svg { max-width: none }
.pair { display: inline-block; margin: 0 10px 12px 0; padding: 8px 0 0 10px; border: 1px solid #dde2e8;
        vertical-align: top }
"""


def document(title: str, body: str) -> str:
    """A page that needs nothing else. `title` is plain text, and `body` HTML."""
    return f"""<!doctype html>
<html lang="en"><meta charset="utf-8"><meta name="viewport" content="width=device-width, initial-scale=1">
<link rel="icon" href="data:,"><title>{escape(title)}</title><style>{_STYLE}{charts.STYLE}</style>
<body class="tinyfeed"><h1>{escape(title)}</h1>{body}
</html>
"""


def figure(image: Array, caption: str, where: str) -> str:
    """A CHW image with a `caption`, which is HTML, and under that its file or row as plain text."""
    picture, content = to_picture(image), io.BytesIO()
    small = max(picture.size) <= 64
    picture.thumbnail((160, 160))
    picture.save(content, kind := "png" if small else "jpeg", quality=85)
    source = f"data:image/{kind};base64,{base64.b64encode(content.getvalue()).decode()}"
    return (
        f'<figure><img class="{"small" * small}" alt="{escape(where)}" src="{source}">'
        f"<figcaption>{caption}<br><small>{escape(where)}</small></figcaption></figure>"
    )
