// The metadata filter: JSON in the URL's parameter `filter`.

import { parseExactJson } from "./api.js";
import { createNote, h } from "./dom.js";
import { formatValue, truncateText } from "./format.js";
import { createParameterInput } from "./query_box.js";
import { createRouteLink, navigate } from "./route.js";

const EXAMPLE = '{"year": {"$gte": 2020}}';
const MAX_LABEL_LENGTH = 80;
const MAX_LINKED_VALUE_LENGTH = 1000;

/** Return the filter in `parameters`, or undefined if there is none. */
export function parseFilter(parameters) {
  const text = parameters.get("filter");
  try {
    return text ? parseExactJson(text) : undefined;
  } catch (cause) {
    throw new Error(`The filter is not valid JSON. An example is ${EXAMPLE}.`, { cause });
  }
}

/** Incomplete JSON is invalid, so the filter applies on Enter, on blur and when cleared. */
export function createFilterInput(signal) {
  const applyFilter = () => navigate({ filter: input.value.trim() });
  const attributes = { type: "search", class: "filter", "aria-label": "Filter", dir: "ltr" };
  const listeners = { change: applyFilter, input: () => input.value || applyFilter() };
  const placeholder = `Filter, such as ${EXAMPLE}`;
  const input = createParameterInput("filter", { ...attributes, ...listeners, placeholder }, signal);
  return input;
}

/** Render a metadata field. One with a scalar value links to the filter for that value. */
export function renderFieldTag([name, value]) {
  const text = formatValue(value);
  const label = h("bdi", {}, [name, text].map((part) => truncateText(part, MAX_LABEL_LENGTH)).join(": "));
  const isScalar = value !== null && (typeof value !== "object" || JSON.isRawJSON?.(value));
  if (!isScalar || text.length > MAX_LINKED_VALUE_LENGTH) return h("span", { class: "tag" }, label);
  const filter = JSON.stringify({ [name]: value });
  return createRouteLink({ filter }, { class: "tag", title: "Filter by this value" }, label);
}

export function renderUnknownFields({ unknown_fields: fields, nearest_fields: nearestFields }) {
  return fields.map((field) => {
    const hint = Object.hasOwn(nearestFields, field) ? ` Did you mean ${nearestFields[field]}?` : null;
    return createNote(`No document has the field ${field}.`, hint);
  });
}
