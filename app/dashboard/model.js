// One model's page: its panels, and the stream of reports that keeps them live.

import { ModelClient } from "./api.js";
import { createComponentsPanel } from "./components.js";
import { createConvergencePanel } from "./convergence.js";
import { h } from "./dom.js";
import { renderEmptyModel } from "./empty_states.js";
import { createMapPanel } from "./map.js";
import { createNextWordPanel, createRightSymbolPanel } from "./predictions.js";
import { createReader } from "./reader.js";
import { createRecommendationPanel } from "./recommendations.js";
import { createPerplexityPanel, createRecallPanel } from "./running_scores.js";
import { createSearchPanel } from "./search.js";
import { createSummaryPanel } from "./summary.js";
import { throttle } from "./timers.js";
import { createTrendsPanel } from "./trends.js";

const REFRESH_INTERVAL_MS = 1500;

/**
 * Return the kind-specific panels: a `query` panel, those `beside` and `below` it, and `dialogs`. A panel
 * has an `element`, and may have `onReport(report)` for each event, `refresh()` for a new version, and
 * `onComponents(components)` for that version's terms.
 */
function createKindPanels({ kind, settings }, client) {
  // Without stored data there is nothing to search, map or predict from.
  if (settings.store === false) return {};
  if (kind === "documents") {
    const map = createMapPanel(client);
    const query = createSearchPanel(client, map.highlightHits);
    return { query, beside: [map], below: [createTrendsPanel(client)], dialogs: [createReader(client)] };
  }
  const beside = [createPerplexityPanel(client.signal)];
  if (kind === "ngrams") return { query: createNextWordPanel(client, settings.unit), beside };
  if (settings.weighting === "none") return { query: createRightSymbolPanel(client), beside };
  return { query: createRecommendationPanel(client), beside: [createRecallPanel(client.signal), ...beside] };
}

const getElements = (panels) => panels.map((panel) => panel.element);

async function consumeReports(reports, onReport) {
  for await (const report of reports) onReport(report);
}

/** Return an `element`, with `onDescription(model)` and `onOutage()` for the outcome of each poll. */
export function createModelView(model, signal) {
  const client = new ModelClient(model.name, signal);
  const summary = createSummaryPanel(model);
  const { query, beside = [], below = [], dialogs = [] } = createKindPanels(model, client);
  const components = createComponentsPanel(client, (loaded) =>
    panels.forEach((panel) => panel.onComponents?.(loaded)),
  );
  const rows = [...below, createConvergencePanel(model.kind, signal), components];
  const panels = [summary, query, ...beside, ...rows, ...dialogs].filter(Boolean);

  const column = h("div", { class: "column" }, getElements(beside));
  const pair = query ? h("div", { class: "pair" }, query.element, column) : null;
  const body = h("div", { class: "stack", hidden: "" }, pair, getElements(rows));
  const empty = h("div", { hidden: "" }, renderEmptyModel(model));
  const element = h("div", { class: "stack" }, summary.element, empty, body, getElements(dialogs));

  function handleDisconnect(errorMessage) {
    element.classList.add("disconnected");
    summary.onDisconnect(errorMessage);
  }

  const refresh = throttle(() => Promise.all(panels.map((panel) => panel.refresh?.())), REFRESH_INTERVAL_MS);
  consumeReports(client.streamReports(handleDisconnect), (report) => {
    element.classList.remove("disconnected");
    body.hidden = report.state === "empty" && !report.observations;
    empty.hidden = !body.hidden;
    for (const panel of panels) panel.onReport?.(report);
    refresh();
  });
  return { element, onDescription: summary.onDescription, onOutage: () => client.closeStream() };
}
