"""Documents become passages with stable ids, and directories are filtered by globs."""

import io
from pathlib import PurePath

import docx
import pytest
from docx.oxml import OxmlElement
from hypothesis import given, settings
from hypothesis import strategies as st

from eigenstream.errors import InvalidInputError
from eigenstream.readers.discovery import FileSelection, open_sources
from eigenstream.readers.passages import MAX_WHOLE_TEXT_LENGTH, split_text
from tests.support.reading import drop_line_numbers, read_sources


@pytest.fixture
def read_passages(read_file):
    """Return a function that returns the heading and text of each passage by its id."""

    def save_and_read(name, content, **options):
        records, rejections = read_file(name, content, **options)
        assert not rejections
        assert {record["metadata"]["path"] for _, record in records} == {name}
        return {record["id"]: (record["metadata"].get("heading"), record["text"]) for _, record in records}

    return save_and_read


@settings(max_examples=60, derandomize=True)
@given(st.text("ab .\n。", max_size=200), st.integers(1, 50))
def test_passages_are_bounded_and_lose_no_text(text, max_length):
    passages = list(split_text(text, max_length))
    assert all(0 < len(passage) <= max_length for passage in passages)
    assert "".join("".join(passages).split()) == "".join(text.split())


def test_text_is_split_at_paragraphs_then_sentences():
    text = "One two. Three four.\n\nFive. Six seven eight nine. Ten eleven twelve."
    assert list(split_text(text, 30)) == [
        "One two. Three four.",
        "Five. Six seven eight nine.",
        "Ten eleven twelve.",
    ]


def test_edit_changes_only_passages_of_its_section(read_passages):
    text = "---\na: b\n---\n# Guide\n\n## Set up\n\nPlug it in.\n\n```\n# code\n```\n\n"
    text += "## Use\n\nPrint.\n\n## Use\n\nScan."
    passages = read_passages("a.md", text, chunk_size=50)
    assert passages == {
        "a.md": (None, "---\na: b\n---"),
        "a.md#set-up": ("Set up", "Guide\n\nSet up\n\nPlug it in.\n\n```\n# code\n```"),
        "a.md#use": ("Use", "Use\n\nPrint."),
        "a.md#use~2": ("Use", "Use\n\nScan."),
    }
    edited_passages = read_passages("a.md", text.replace("it in.", "it in. " * 20), chunk_size=50)
    changed_ids = {passage_id for passage_id, _ in passages.items() ^ edited_passages.items()}
    assert {passage_id.partition("~")[0] for passage_id in changed_ids} == {"a.md#set-up"}


def test_plain_text_is_split_only_if_long(read_file):
    article = "word " * (MAX_WHOLE_TEXT_LENGTH // 5)
    assert len(read_file("a.txt", article)[0]) == 1
    assert len(read_file("a.txt", article * 2)[0]) == 10
    for options in ({"chunk_size": 0}, {"format": "text"}):
        records, _ = read_file("a.txt", article * 2, **options)
        assert drop_line_numbers(records) == [{"id": "a.txt", "text": (article * 2).strip()}]


def test_html_yields_visible_content_under_headings(read_passages):
    page = """<title>Site</title><style>p {color: red}</style><nav><p hidden>Home</nav><p>Banner<main>
    <h1>Menu<a href="#menu">¶</a></h1><p>Caf&eacute; <b>o</b>pens<br>at
    nine.<script>track()</script><!-- note --><p hidden>Closed</p>
    <section id="prices"><h2>Cost</h2><table><tr><td>Tea<td>2</table><pre>a\n  b</pre></section>
    <dl><dt id="pay">pay()<dd>Settle.</dl></main>"""
    assert read_passages("a.html", page, chunk_size=40) == {
        "a.html": ("Menu", "Menu\n\nCafé opens\nat nine."),
        "a.html#prices": ("Cost", "Cost\n\nTea 2\n\na\n  b"),
        "a.html#pay": ("pay()", "pay()\n\nSettle."),
    }


def test_html_encoding_is_declared_or_given(read_file, read_passages):
    expected = {"a.html": (None, "Café")}
    assert read_passages("a.html", '<meta charset="latin1">Café'.encode("cp1252")) == expected
    assert read_passages("a.html", "<p>Café".encode("utf-16")) == expected
    assert read_passages("a.html", "<p>Café".encode("cp1252"), encoding="cp1252") == expected
    assert "--encoding" in read_file("a.html", "<p>Café".encode("cp1252"))[1][0].detail


def test_empty_xhtml_script_does_not_hide_page(read_passages):
    assert read_passages("a.xhtml", '<script src="a.js"/><p>ink</p>') == {"a.xhtml": (None, "ink")}


def test_deeply_nested_html_is_read(read_passages):
    assert read_passages("a.html", "<div><font>" * 1500 + "ink") == {"a.html": (None, "ink")}


def build_pdf(page_streams):
    """Return a PDF whose outline has the entry Care, for its second page."""
    page_references = " ".join(f"{5 + 2 * index} 0 R" for index in range(len(page_streams)))
    font = "<</Font<</F<</Type/Font/Subtype/Type1/BaseFont/Helvetica>>>>>>"
    objects = [
        "<</Type/Catalog/Pages 2 0 R/Outlines 3 0 R>>",
        f"<</Type/Pages/Count {len(page_streams)}/Kids[{page_references}]/MediaBox[0 0 200 200]>>",
        "<</First 4 0 R/Last 4 0 R>>",
        "<</Title(Care)/Parent 3 0 R/Dest[7 0 R/Fit]>>",
    ]
    for stream in page_streams:
        objects.append(f"<</Type/Page/Parent 2 0 R/Resources{font}/Contents {len(objects) + 2} 0 R>>")
        objects.append(f"<</Length {len(stream)}>>stream\n{stream}\nendstream")
    body = "".join(f"{number} 0 obj\n{value}\nendobj\n" for number, value in enumerate(objects, 1))
    return f"%PDF-1.4\n{body}trailer<</Root 1 0 R>>\n%%EOF".encode()


def test_pdf_passages_have_pages_and_outline_headings(read_file, read_passages):
    pages = ["(Load the car-)' (tridge.)'", "(Close)' (it.)' (2 Care)' (Wipe it.)'"]
    content = build_pdf([f"BT /F 10 Tf 12 TL 9 99 Td {page} ET" for page in pages])
    assert read_passages("a.pdf", content, chunk_size=30) == {
        "a.pdf": (None, "Load the cartridge."),
        "a.pdf#page=2": (None, "Close\nit."),
        "a.pdf#page=2~2": ("2 Care", "2 Care\n\nWipe it."),
    }
    assert [record["metadata"]["page"] for _, record in read_file("a.pdf", content, chunk_size=30)[0]] == [
        1,
        2,
        2,
    ]


def test_pdf_running_header_is_not_a_passage(read_passages):
    content = build_pdf(
        [f"BT /F 10 Tf 12 TL 9 99 Td {page} ET" for page in ("(Ink.)'", "(7)' (Care)' (Wipe.)'")]
    )
    assert read_passages("a.pdf", content, chunk_size=15)["a.pdf#page=2"] == ("Care", "7\n\nCare\n\nWipe.")


def test_scanned_pdf_is_reported(tmp_path):
    (path := tmp_path / "a.pdf").write_bytes(build_pdf(["0 0 9 9 re f", ""]))
    with open_sources([path], None) as sources:
        chunks, [message] = read_sources(sources)
    assert (chunks, "OCR" in message.detail) == ([], True)


def test_docx_includes_tables_and_tracked_insertions(read_file, read_passages):
    document = docx.Document()
    document.add_heading("Leave")
    paragraph = document.add_paragraph("Take ")
    for tag, text in [("w:del", "ten"), ("w:ins", "twenty days.")]:
        (revision := OxmlElement(tag)).append(paragraph.add_run(text)._r)
        paragraph._p.append(revision)
    document.add_heading("Pay", 2)
    document.add_table(1, 1).cell(0, 0).text = "Monthly"
    document.save(content := io.BytesIO())
    assert read_passages("a.docx", content.getvalue(), chunk_size=30) == {
        "a.docx": ("Leave", "Leave\n\nTake twenty days."),
        "a.docx#pay": ("Pay", "Pay\n\nMonthly"),
    }
    assert len(read_file("a.docx", content.getvalue(), kind="ngrams")[0]) == 4


@pytest.mark.parametrize(
    ("pattern", "expected_paths"),
    [
        ("*.md", ["a.md", "old/b.MD", "new/old/c.md"]),
        ("**/*.md", ["a.md", "old/b.MD", "new/old/c.md"]),
        ("./*.md", ["a.md"]),
        ("old/", ["old/b.MD", "new/old/c.md"]),
        ("old/*", ["old/b.MD"]),
        ("new/*", ["new/old/c.md", "new/d.txt"]),
        ("new/**", ["new/old/c.md", "new/d.txt"]),
    ],
)
def test_globs_follow_gitignore(pattern, expected_paths):
    paths = ["a.md", "old/b.MD", "new/old/c.md", "new/d.txt"]
    for path in paths:
        assert FileSelection(include=[pattern]).contains_file(PurePath(path)) == (path in expected_paths)
        assert FileSelection(exclude=[pattern]).contains_file(PurePath(path)) != (path in expected_paths)


def test_glob_can_start_with_comment_sign_and_invalid_glob_is_rejected():
    assert not FileSelection(exclude=["#*"]).contains_file(PurePath("old/#a.md#"))
    with pytest.raises(InvalidInputError, match="invalid glob"):
        FileSelection(exclude=["old\\"]).contains_file(PurePath("a.md"))


def test_generated_site_yields_only_content_pages(tmp_path):
    (tmp_path / "site/_sources").mkdir(parents=True)
    files = {"site/index.html": '<a href="a.html">Ink</a>', "site/a.html": "Ink", "notes.txt": "Ink"}
    for name, content in (files | {"site/searchindex.js": "{}", "site/_sources/a.txt": "Ink"}).items():
        (tmp_path / name).write_text(content)
    for include, expected_id in [((), b"site/a.html"), (["*.txt"], b"site/_sources/a.txt")]:
        with open_sources([tmp_path], None, FileSelection(include)) as sources:
            assert [chunk.ids for chunk in read_sources(sources)[0]] == [[b"notes.txt"], [expected_id]]
