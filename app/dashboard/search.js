// Search by text (`q`) or for documents like another (`similar`), or list those that match the `filter`.

import { readExactJson } from "./api.js";
import { createCard, createNote, h } from "./dom.js";
import { createFilterInput, parseFilter, renderFieldTag, renderUnknownFields } from "./filter.js";
import { formatCount } from "./format.js";
import { createQueryBox, renderExamples } from "./query_box.js";
import { createDocumentLink, createSimilarLink } from "./reader.js";
import { createResults, renderUnknownTerms } from "./results.js";
import { addParameterListener } from "./route.js";

const MAX_HITS = 10;
const MAX_METADATA_FIELDS = 4;
const SNIPPET_LENGTH = 200;

/** `highlights` count code points, whereas a string's indices count UTF-16 code units. */
function renderSnippet(snippet, highlights) {
  const codePoints = [...snippet];
  const sliceText = (start, end) => codePoints.slice(start, end).join("");
  const parts = highlights.map(([start, end], index) => [
    sliceText(highlights[index - 1]?.[1] ?? 0, start),
    h("mark", {}, sliceText(start, end)),
  ]);
  return h("p", { dir: "auto" }, parts, sliceText(highlights.at(-1)?.[1] ?? 0));
}

/** Render a search hit, or a listed document, which has no `similarity` or `highlights`. */
function renderHit({ id, similarity, snippet, highlights = [], metadata }) {
  const value = similarity === undefined ? null : `similarity ${similarity.toFixed(2)}`;
  const tags = Object.entries(metadata).slice(0, MAX_METADATA_FIELDS).map(renderFieldTag);
  return h(
    "li",
    {},
    h("h3", {}, createDocumentLink(id), h("span", { class: "value" }, value)),
    snippet ? renderSnippet(snippet, highlights) : null,
    h("footer", {}, tags, createSimilarLink(id)),
  );
}

async function searchDocuments(client, query, filter) {
  const options = { limit: MAX_HITS, snippet_length: SNIPPET_LENGTH, max_text_length: 0 };
  const response = await client.fetchJson("search", { query, filter, ...options }, readExactJson);
  const corrections = Object.entries(response.corrections).map(([word, correction]) =>
    createNote(`Searched for ${correction} instead of ${word}.`),
  );
  const subject = query.id
    ? createNote("Similar to ", createDocumentLink(query.id))
    : renderUnknownTerms(response.unknown_terms);
  return { hits: response.hits, notes: [subject, corrections, renderUnknownFields(response)] };
}

async function listDocuments(client, filter) {
  const options = { filter: JSON.stringify(filter), limit: MAX_HITS, max_text_length: SNIPPET_LENGTH };
  const route = `documents?${new URLSearchParams(options)}`;
  const response = await client.fetchJson(route, undefined, readExactJson);
  const hits = response.documents.map((listed) => ({
    ...listed,
    snippet: listed.text_truncated ? `${listed.text}…` : listed.text,
  }));
  const extent = hits.length < response.total ? `The first ${hits.length} of ` : "";
  const total = createNote(`${extent}${formatCount(response.total, "matching document")}`);
  return { hits, notes: [hits.length ? total : null, renderUnknownFields(response)] };
}

/** `onHits(documents)` receives the `id` and `excerpt` of each search's results. */
export function createSearchPanel(client, onHits) {
  let components = [];
  let isShowingExamples = false;

  async function runQuery(parameters) {
    let hits = [];
    try {
      const [id, text, filter] = [parameters.get("similar"), parameters.get("q"), parseFilter(parameters)];
      const query = id ? { id } : text?.trim() && { text };
      isShowingExamples = !query && filter === undefined;
      if (isShowingExamples) return renderExamples(components, box);
      const result = await (query ? searchDocuments(client, query, filter) : listDocuments(client, filter));
      hits = result.hits;
      const list = h("ol", { class: "hits" }, hits.map(renderHit));
      return [result.notes, hits.length ? list : createNote("No document matches.")];
    } finally {
      onHits(hits.map(({ id, snippet }) => ({ id, excerpt: snippet })));
    }
  }

  const boxOptions = { label: "Search", placeholder: "Describe a document", resets: { similar: "" } };
  const box = createQueryBox(boxOptions, client.signal);
  const results = createResults(["q", "similar", "filter"], runQuery, client.signal);
  const controls = h("div", { class: "controls" }, box.input, createFilterInput(client.signal));
  const element = createCard("Search", "by meaning and by exact words", controls, results.element);
  // A link in another panel can start a search while this one is off the screen.
  const scrollToPanel = () => controls.scrollIntoView({ block: "nearest" });
  addParameterListener(["q", "similar"], scrollToPanel, client.signal);
  return {
    element,
    refresh: results.refresh,
    onComponents(loaded) {
      components = loaded;
      if (isShowingExamples) results.refresh();
    },
  };
}
