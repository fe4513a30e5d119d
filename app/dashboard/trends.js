// The topics that are stronger in the latest documents, or in those that match the filter, than in the rest.

import { createCard, createNote, h } from "./dom.js";
import { parseFilter } from "./filter.js";
import { formatCount, formatNumber, formatToken } from "./format.js";
import { createDocumentLink } from "./reader.js";
import { createResults } from "./results.js";
import { addParameterListener, createRouteLink, getParameter, navigate } from "./route.js";
import { throttle } from "./timers.js";

const PARAMETER_NAMES = ["recent", "filter"];
const MAX_TOPICS = 4;
const MAX_TERMS = 6;
const MAX_DOCUMENTS = 4;
const RECENT_COUNTS = [100, 1000, 10_000];
// The query costs far more than a search, so it does not run for every version.
const REFRESH_INTERVAL_MS = 10_000;

function renderTopic({ terms, ids, count, growth }) {
  const words = terms.slice(0, MAX_TERMS).map(({ text }) => text);
  const label = h("bdi", {}, words.map((word) => formatToken(word)).join(", "));
  const links = ids.slice(0, MAX_DOCUMENTS).map((id) => h("li", {}, createDocumentLink(id)));
  return h(
    "li",
    {},
    h("h3", {}, createRouteLink({ q: words.join(" "), similar: "" }, { title: "Search for these" }, label)),
    createNote(h("strong", {}, `${formatNumber(growth)}× growth`), ` · ${formatCount(count, "document")}`),
    h("ul", {}, links),
  );
}

export function createTrendsPanel(client) {
  async function runQuery(parameters) {
    const filter = parseFilter(parameters);
    const selection = filter ? { filter } : { recent: Number(parameters.get("recent")) || undefined };
    const query = { ...selection, limit: MAX_TOPICS };
    const { topics, recent, background } = await client.fetchJson("trends", query);
    const subject = formatCount(recent, filter ? "matching document" : "recent document");
    const comparison = `in ${subject} than in ${formatCount(background, "other")}`;
    if (!topics.length) return createNote(`No topic is stronger ${comparison}.`);
    return [createNote(`Stronger ${comparison}:`), h("ol", { class: "topics" }, topics.map(renderTopic))];
  }

  const select = h("select", { change: () => navigate({ recent: select.value }) });
  const createOption = (value, label) => h("option", { value }, label);

  function syncSelect() {
    const recent = Number(getParameter("recent")) || "";
    const counts = [...new Set([...RECENT_COUNTS, recent].filter(Boolean))];
    select.disabled = Boolean(getParameter("filter"));
    select.replaceChildren(
      createOption("", select.disabled ? "documents that match the filter" : "recent documents"),
      ...counts.map((count) => createOption(count, `the latest ${formatCount(count, "document")}`)),
    );
    select.value = select.disabled ? "" : recent;
  }

  syncSelect();
  addParameterListener(PARAMETER_NAMES, syncSelect, client.signal);
  const results = createResults(PARAMETER_NAMES, runQuery, client.signal);
  const control = h("label", { class: "selection" }, "Compare", select);
  const refreshResults = throttle(results.refresh, REFRESH_INTERVAL_MS);
  return {
    element: createCard("Trends", "what is new in the stream", control, results.element),
    refresh() {
      // Returning this promise would delay every other panel's next refresh by `REFRESH_INTERVAL_MS`.
      refreshResults();
    },
  };
}
