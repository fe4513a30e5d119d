// The results of a query that the URL describes. Results of any other query are marked as stale.

import { createNote, h, updateChildren } from "./dom.js";
import { formatToken } from "./format.js";
import { addParameterListener, getRoute, serializeParameters } from "./route.js";
import { throttle } from "./timers.js";

const QUERY_INTERVAL_MS = 80;
const RETRY_DELAY_MS = 5000;
const MAX_UNKNOWN_TERMS = 10;

/**
 * `runQuery(parameters)` returns the elements to show for the URL's parameters. It runs when one of
 * `parameterNames` changes, on `refresh()`, and again after a transient error.
 */
export function createResults(parameterNames, runQuery, signal) {
  const status = h("p", { class: "stale-label", "aria-live": "polite" });
  const content = h("div", { class: "content", tabindex: "-1" });
  const element = h("div", { class: "results" }, status, content);
  const getQueryKey = () => serializeParameters(parameterNames);
  let shownKey = null;
  let retryTimer = null;

  function setStaleLabel(text) {
    element.classList.toggle("stale", text !== null);
    updateChildren(status, text);
  }

  const refresh = throttle(async () => {
    clearTimeout(retryTimer);
    if (signal.aborted) return;
    const key = getQueryKey();
    let children;
    let hasFailed = false;
    try {
      children = await runQuery(getRoute().parameters);
    } catch (error) {
      if (error.isTransient) retryTimer = setTimeout(refresh, RETRY_DELAY_MS);
      if (error.isTransient && key === shownKey) return setStaleLabel(`Out of date. ${error.message}`);
      children = h("p", { class: "note error" }, error.message, error.isTransient ? " Trying again…" : null);
      hasFailed = true;
    }
    updateChildren(content, children);
    if (key !== shownKey) content.scrollTop = 0;
    shownKey = hasFailed ? null : key;
    if (key === getQueryKey()) setStaleLabel(null);
  }, QUERY_INTERVAL_MS);

  function handleQueryChange() {
    const hasResults = content.hasChildNodes();
    setStaleLabel(hasResults ? "Loading. These results are for the previous query." : "Loading…");
    refresh();
  }

  addParameterListener(parameterNames, handleQueryChange, signal);
  setStaleLabel("Loading…");
  return { element, content, refresh };
}

/** Return a note that lists out-of-vocabulary `terms`, or null if there are none. */
export function renderUnknownTerms(terms) {
  const labels = terms.slice(0, MAX_UNKNOWN_TERMS).map((term) => formatToken(term));
  return labels.length ? createNote(`Not seen yet: ${labels.join(", ")}`) : null;
}
