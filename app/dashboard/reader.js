// A dialog with the whole of the document that the URL's parameter `document` names.

import { createChip, h, updateChildren } from "./dom.js";
import { formatCount, formatValue, truncateText } from "./format.js";
import { createResults } from "./results.js";
import { addParameterListener, createRouteLink, getParameter, navigate } from "./route.js";

// The layout of megabytes of text takes seconds, so the rest is shown on request.
const INITIAL_TEXT_LENGTH = 200_000;

export function createDocumentLink(id) {
  return createRouteLink({ document: id }, {}, h("bdi", {}, id));
}

export function createSimilarLink(id) {
  const attributes = { class: "similar", "aria-label": `Similar to ${id}` };
  return createRouteLink({ similar: id, q: "", document: "" }, attributes, "Similar");
}

function renderMetadata(metadata) {
  const fields = Object.entries(metadata).map(([name, value]) => [
    h("dt", { dir: "auto" }, name),
    h("dd", { dir: "auto" }, formatValue(value)),
  ]);
  return fields.length ? h("dl", { class: "metadata" }, fields) : null;
}

export function createReader(client) {
  let expandedId = null;

  async function runQuery(parameters) {
    const id = parameters.get("document");
    if (!id) return null;
    const { text, tokens, features, metadata } = await client.fetchDocument(id);
    const fullText = text ?? JSON.stringify(tokens ?? features, null, features ? 1 : 0);
    const shownText = id === expandedId ? fullText : truncateText(fullText, INITIAL_TEXT_LENGTH);
    const expandText = () => {
      expandedId = id;
      results.refresh();
    };
    return [
      renderMetadata(metadata),
      h("p", { class: "document-text" }, shownText),
      shownText === fullText
        ? null
        : createChip(id, expandText, `Show all ${formatCount(fullText.length, "character")}`),
    ];
  }

  const results = createResults(["document"], runQuery, client.signal);
  // The text has no links, so a keyboard could not otherwise scroll it.
  results.content.tabIndex = 0;
  const closeReader = () => navigate({ document: "" });
  const heading = h("div", { class: "heading" });
  const closeButton = h("button", { class: "chip close", autofocus: "", click: closeReader }, "Close");
  const attributes = { class: "reader", "aria-label": "Document", closedby: "any", cancel: closeReader };
  const dialog = h("dialog", attributes, h("header", {}, heading, closeButton), results.element);

  function syncDialog() {
    const id = getParameter("document");
    if (!id) return dialog.close();
    updateChildren(heading, h("h2", {}, h("bdi", {}, id)), createSimilarLink(id));
    if (!dialog.open) dialog.showModal();
  }

  addParameterListener(["document"], syncDialog, client.signal);
  return {
    element: dialog,
    refresh() {
      syncDialog();
      results.refresh();
    },
  };
}
