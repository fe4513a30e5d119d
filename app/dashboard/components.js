// The leading components, each with its largest loadings.

import { createBarRow, createCard, createNote, h } from "./dom.js";
import { formatNumber, formatToken } from "./format.js";
import { createResults } from "./results.js";

export const COMPONENT_COUNT = 8;
const TERMS_PER_COMPONENT = 6;

function renderLoadings(loadings, boundaryName) {
  const maxMagnitude = Math.max(...loadings.map(({ weight }) => Math.abs(weight)));
  const renderRow = ({ text, weight }) =>
    createBarRow(
      h("bdi", {}, formatToken(text, boundaryName)),
      weight.toFixed(2).replace("-", "−"),
      Math.abs(weight) / maxMagnitude,
      weight < 0 ? "negative" : null,
    );
  return h("ol", { class: "bars" }, loadings.map(renderRow));
}

function renderComponent({ singular_value: value, terms, left, right }, index) {
  const renderSide = (name, loadings, boundaryName) =>
    h("div", {}, h("small", {}, name), renderLoadings(loadings, boundaryName));
  return h(
    "li",
    { style: { "--tint": `var(--series-${index + 1})` } },
    h("h3", {}, `Component ${index + 1}`, h("span", { class: "value" }, `σ ${formatNumber(value)}`)),
    terms
      ? renderLoadings(terms)
      : h("div", { class: "sides" }, renderSide("left", left, "start"), renderSide("right", right, "end")),
  );
}

export function createComponentsPanel(client, onLoad) {
  async function runQuery() {
    const route = `components?limit=${COMPONENT_COUNT}&terms=${TERMS_PER_COMPONENT}`;
    const { components } = await client.fetchJson(route);
    onLoad(components);
    if (!components.length) return createNote("No components yet.");
    return h("ol", { class: "components" }, components.map(renderComponent));
  }

  const { element, refresh } = createResults([], runQuery, client.signal);
  const caption = "the terms that weigh most in each leading vector";
  return { element: createCard("Components", caption, element), refresh };
}
