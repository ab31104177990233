from hypothesis import example, given, strategies as st
from markdown_it import MarkdownIt

from evalkit.core.blocks import Command, Table
from evalkit.reports.document import Document
from evalkit.reports.markdown import MAX_CHARACTERS, MAX_ROWS, markdown
from tests.reports.saved import SCRIPT

PARSER = MarkdownIt("commonmark").enable(["table", "strikethrough"])


@given(
    st.text("a1 .)-+=|`*_[]()<>!#~&\\", min_size=1, max_size=10).map(str.strip).filter(lambda t: t and "  " not in t)
)
@example(SCRIPT)
@example("1. a")
@example("---")
@example("```")
def test_any_text_stays_text_wherever_it_stands(text):
    document = Document(text)
    document.state("fail", text)
    document.add(text, [text, Table([text], [[text]]), Command("Run", text)], subtitle=text)
    tokens = PARSER.parse(markdown(document, {}))
    lines = [
        "".join(part.content for part in token.children if part.type == "text") for token in tokens if token.children
    ]
    assert lines == [text, "Gate failed", *[text] * 6, "Run:"]
    assert [token.content for token in tokens if token.type == "fence"] == [f"{text}\n"]


def test_a_folded_title_is_escaped_and_its_table_still_renders():
    document = Document("Title")
    document.add(SCRIPT, [Table(["a"], [["b"]])], folded=True)
    page = PARSER.render(markdown(document, {}))
    assert "<summary>&lt;script&gt;" in page and "<script" not in page and "<td>b</td>" in page


def test_a_long_report_fits_a_comment_and_says_what_it_leaves_out():
    document = Document("Title")
    document.state("fail", *["Failed."] * 1000)
    for _ in range(100):
        document.add("Board", [Table(["Job"], [["x" * 60]] * 100)], folded=True)
    text = markdown(document, {})
    assert MAX_CHARACTERS - 3000 < len(text) <= MAX_CHARACTERS
    assert text.count("<details>") == text.count("</details>")
    assert "995 more" in text and f"the other {100 - MAX_ROWS} rows" in text and "too long for a comment" in text
