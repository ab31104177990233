"""A report as one HTML page that needs no other file and no network."""

import base64
import hashlib
from importlib.resources import files

from evalkit._util import VERSION
from evalkit._util.imports import import_extra
from evalkit._util.wording import printable
from evalkit.core.blocks import Video
from evalkit.reports.document import Document
from evalkit.reports.drawing import inline_svg
from evalkit.reports.runs import VIDEO_TYPES
from evalkit.results.own_files import SIGNATURE


def html(document: Document) -> str:
    """The page. Jinja escapes all text, and the page's own policy lets no script run but ours."""
    jinja2 = import_extra("jinja2", "plots", "an HTML report")
    environment = jinja2.Environment(
        autoescape=True, undefined=jinja2.StrictUndefined, trim_blocks=True, lstrip_blocks=True
    )
    template, style, script = (
        files("evalkit.reports").joinpath(f"page.{suffix}").read_text(encoding="utf-8")
        for suffix in ("j2", "css", "js")
    )
    page = environment.from_string(template).render(
        document=document,
        signature=SIGNATURE,
        version=VERSION,
        style=style,
        script=script,
        script_hash=base64.b64encode(hashlib.sha256(script.encode()).digest()).decode(),
        kind_of=lambda block: type(block).__name__,
        inline_svg=inline_svg,
        data_url=_data_url,
    )
    return printable(page)


def _data_url(video: Video) -> str:
    return f"data:{VIDEO_TYPES[video.path.suffix]};base64,{base64.b64encode(video.path.read_bytes()).decode()}"
