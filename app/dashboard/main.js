// Keep the list of models current, and show the one that the URL fragment names.

import { describeSnapshot, listModels } from "./api.js";
import { h, updateChildren } from "./dom.js";
import { renderModelNotFound, renderNoModels, renderUnreadableModel } from "./empty_states.js";
import { formatCount, getKindLabels } from "./format.js";
import { createModelView } from "./model.js";
import { addRouteListener, getRoute } from "./route.js";
import { sleep, throttle, waitUntilVisible } from "./timers.js";

const POLL_INTERVAL_MS = 2000;
const main = document.querySelector("main");
const outage = document.getElementById("outage");

const shownNames = new Set();
let models = null;
let snapshot = { name: null, description: null };
let currentView = null;

function renderLink({ name, kind, observations, errorMessage }, isCurrent) {
  const attributes = { href: `#${name}`, "data-key": name, "aria-current": isCurrent ? "page" : null };
  const { record } = getKindLabels(kind);
  const size = h("small", {}, errorMessage ? "unreadable" : formatCount(observations, record));
  return h("li", {}, h("a", attributes, h("strong", {}, name), size));
}

function createView(name, model, signal) {
  if (!name) return { element: renderNoModels() };
  if (!model) return { element: renderModelNotFound(name, shownNames.has(name)) };
  shownNames.add(name);
  return model.errorMessage ? { element: renderUnreadableModel(model) } : createModelView(model, signal);
}

function closeView() {
  currentView?.controller.abort();
  currentView = null;
  main.replaceChildren();
}

function renderPage() {
  // Pin the first model in the URL, so that it stays selected if a new model sorts before it.
  if (!getRoute().name && models.length) history.replaceState(null, "", `#${models[0].name}`);
  const { name } = getRoute();
  if (name.includes("@") && name !== snapshot.name) {
    closeView();
    return pollService();
  }
  const entries = name === snapshot.name && snapshot.description ? [snapshot.description, ...models] : models;
  const model = entries.find((candidate) => candidate.name === name);
  const links = entries.map((candidate) => renderLink(candidate, candidate === model));
  updateChildren(document.getElementById("models"), links);

  const key = JSON.stringify([name, model?.identity, model?.settings, model?.errorMessage]);
  if (key !== currentView?.key) {
    closeView();
    const controller = new AbortController();
    currentView = { key, controller, ...createView(name, model, controller.signal) };
    document.title = model ? `${name} · Eigenstream` : "Eigenstream";
    main.append(currentView.element);
    document.querySelector("[aria-current]")?.scrollIntoView({ block: "nearest", inline: "nearest" });
  }
  currentView.onDescription?.(model);
}

const pollService = throttle(async () => {
  const { name } = getRoute();
  try {
    models = await listModels();
    if (name.includes("@")) snapshot = { name, description: await describeSnapshot(name) };
  } catch (error) {
    updateChildren(outage, `${error.message} Trying again…`);
    outage.hidden = false;
    return currentView?.onOutage?.();
  }
  outage.hidden = true;
  renderPage();
}, 0);

// This listener precedes those of the panels, so a closed view never sees another model's parameters.
addRouteListener(() => models && renderPage());
for (;;) {
  await pollService();
  await sleep(POLL_INTERVAL_MS);
  await waitUntilVisible();
}
