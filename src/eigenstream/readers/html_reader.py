"""Read the visible text of an HTML page, without its navigation."""

import re
from collections.abc import Iterator

from selectolax.lexbor import LexborHTMLParser, LexborNode, SelectolaxError

from eigenstream.errors import InvalidInputError, TooLargeError
from eigenstream.readers.options import ReaderOptions
from eigenstream.readers.passages import TextBlock, iter_passages
from eigenstream.readers.records import INVALID_ENCODING_MESSAGE, ReaderItem, ReaderMessage
from eigenstream.readers.sources import InputFile
from eigenstream.schemas.fields import MAX_RECORD_CHARACTERS

PARSER_ERRORS = (SelectolaxError,)
_OMITTED_ELEMENTS = """
    script, style, template, noscript, svg, iframe, select, nav, body > footer,
    [hidden]:not([hidden=until-found]), [aria-hidden=true], [style*="display:none"], [style*="display: none"],
    [role=navigation], [role=search], [role=banner], [role=contentinfo]
"""
_HEADING_TAGS = {"h1", "h2", "h3", "h4", "h5", "h6"}
_BLOCK_TAGS = _HEADING_TAGS | set(
    "address article aside blockquote caption center dd details div dl dt fieldset figcaption figure footer "  # noqa: SIM905
    "form header hr legend li main ol p pre section summary table tr ul".split()
)
_SEPARATORS = {"br": "\n", "td": "\t", "th": "\t", "button": " "}
_EMPTY_RAW_TEXT_ELEMENT = re.compile(rb"<(?:script|style|title|textarea|iframe)\b[^<>]*/>")
"""Valid in XHTML, but an HTML parser takes the rest of the page for its content."""
_MAX_LINK_FRACTION = 2 / 3
"""A page of a site with more of its text in links is an index or a table of contents."""


def _parse_page(source: InputFile) -> LexborHTMLParser:
    """Decode by the byte-order mark or --encoding, else by the page's declaration, else as UTF-8."""
    with source.open_binary() as file:
        content = file.read(MAX_RECORD_CHARACTERS + 1)
    if len(content) > MAX_RECORD_CHARACTERS:
        raise TooLargeError(f"the page is above the limit of {MAX_RECORD_CHARACTERS} bytes; split it")
    if source.suffix == ".xhtml":
        content = _EMPTY_RAW_TEXT_ELEMENT.sub(b"", content)
    markup = content if source.encoding == "utf-8" else content.decode(source.encoding, "replace")
    page = LexborHTMLParser(markup, encoding=True)
    if page.raw_html.decode(errors="replace").count("\ufffd") > content.count("\ufffd".encode()):
        raise InvalidInputError(INVALID_ENCODING_MESSAGE)
    return page


def _select_content(page: LexborHTMLParser) -> LexborNode | None:
    """Return the element with the page's own content, after removing what is not prose."""
    # In reverse order, a descendant is removed before its ancestor.
    for element in reversed(page.css(_OMITTED_ELEMENTS)):
        if element.tag not in ("html", "body"):
            element.decompose(recursive=False)
    for link in page.css(":is(h1, h2, h3, h4, h5, h6, dt, caption, figcaption) a[href*='#']"):
        if not any(map(str.isalnum, link.text())):
            link.decompose(recursive=False)
    return page.css_first("main, [role=main]") or page.body


def _find_anchor(heading: LexborNode) -> str | None:
    """Return the id of ``heading``, of an element in it, or of the section that it begins."""
    if inner_element := heading.css_first("[id], a[name]"):
        return inner_element.id or inner_element.attributes.get("name")
    parent = heading.parent
    is_section = parent and (parent.tag == "section" or "section" in (parent.attributes.get("class") or ""))
    return (
        parent.id if parent and is_section and parent.css_first("h1, h2, h3, h4, h5, h6") == heading else None
    )


def _iter_blocks(root: LexborNode) -> Iterator[TextBlock]:
    """Yield the text between block boundaries. A definition term with an id is a heading too."""
    fragments: list[str] = []
    # An explicit stack, because unclosed tags can nest deeper than the recursion limit. None ends a block.
    stack: list[LexborNode | None] = [None, root]
    while stack:
        node = stack.pop()
        tag = node.tag if node is not None else None
        if node is not None and tag not in _BLOCK_TAGS:
            if node.is_text_node:
                fragments.append((node.text_content or "").replace("\n", " "))
            else:
                fragments.append(_SEPARATORS.get(tag or "", ""))
                stack += reversed(list(node.iter(include_text=True)))
            continue
        lines = (" ".join(line.split()) for line in "".join(fragments).split("\n"))
        yield TextBlock("\n".join(lines).strip())
        fragments.clear()
        if node is None:
            continue
        if tag in _HEADING_TAGS or tag == "pre" or (tag == "dt" and node.id):
            for line_break in node.css("br"):
                line_break.replace_with("\n")
            if tag == "pre":
                yield TextBlock(node.text().strip("\n"))
            else:
                yield TextBlock(" ".join(node.text().split()), True, node.id or _find_anchor(node))
        else:
            stack += [None, *reversed(list(node.iter(include_text=True)))]


def _is_navigation(content: LexborNode) -> bool:
    link_length = sum(len(link.text(strip=True)) for link in content.css("a[href]"))
    return link_length > _MAX_LINK_FRACTION * len(content.text(strip=True))


def read_items(source: InputFile, options: ReaderOptions) -> Iterator[ReaderItem]:
    page = _parse_page(source)
    if (content := _select_content(page)) is None:
        return
    if source.in_site and _is_navigation(content):
        yield ReaderMessage(source.name, None, "skipped: the page is a list of links", "empty")
        return
    blocks = [block for block in _iter_blocks(content) if block.text]
    if blocks and not blocks[0].is_heading and (title := page.css_first("head > title")):
        blocks.insert(0, TextBlock(" ".join(title.text().split()), is_heading=True))
    yield from iter_passages(source, blocks, options)
