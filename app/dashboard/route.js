// The page's state in the URL fragment, `#model?parameter=value`, so that Back, reload and links work.

import { h } from "./dom.js";

const changes = new EventTarget();
let editedParameter = null;

export function getRoute() {
  const [name, ...query] = location.hash.slice(1).split("?");
  return { name: name.replaceAll("%40", "@"), parameters: new URLSearchParams(query.join("?")) };
}

export function getParameter(name) {
  return getRoute().parameters.get(name) ?? "";
}

/** Return the current fragment with `updates`. An array repeats a parameter, and "" removes it. */
function buildFragment(updates) {
  const { name, parameters } = getRoute();
  for (const [parameter, values] of Object.entries(updates)) {
    parameters.delete(parameter);
    for (const value of [values].flat()) if (value !== "") parameters.append(parameter, value);
  }
  return parameters.size ? `#${name}?${parameters}` : `#${name}`;
}

/** Apply `updates`. Consecutive calls with the same `typedParameter` share one history entry. */
export function navigate(updates, typedParameter = null) {
  const fragment = buildFragment(updates);
  if (fragment === location.hash) return;
  if (typedParameter && typedParameter === editedParameter) history.replaceState(null, "", fragment);
  else history.pushState(null, "", fragment);
  editedParameter = typedParameter;
  notifyListeners();
}

/** Make the next keystroke start a new history entry. */
export function commitEdit() {
  editedParameter = null;
}

export function addRouteListener(listener, signal) {
  changes.addEventListener("change", listener, { signal });
}

/** Return a string that differs whenever the value of one of the parameters `names` does. */
export function serializeParameters(names) {
  return JSON.stringify(names.map((name) => getRoute().parameters.getAll(name)));
}

/** Call `listener` when the value of one of the parameters `names` changes. */
export function addParameterListener(names, listener, signal) {
  let previous = serializeParameters(names);
  addRouteListener(() => {
    if (previous === serializeParameters(names)) return;
    previous = serializeParameters(names);
    listener();
  }, signal);
}

/** Create a link that applies `updates` to the route, whatever its other parameters have become. */
export function createRouteLink(updates, attributes, ...children) {
  const serialized = JSON.stringify(updates);
  const target = { href: buildFragment(updates), "data-updates": serialized, "data-key": serialized };
  return h("a", { ...target, ...attributes }, ...children);
}

function notifyListeners() {
  for (const link of document.querySelectorAll("a[data-updates]")) {
    link.setAttribute("href", buildFragment(JSON.parse(link.dataset.updates)));
  }
  changes.dispatchEvent(new Event("change"));
}

addEventListener("hashchange", () => {
  commitEdit();
  notifyListeners();
});
