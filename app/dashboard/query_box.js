// Text boxes that edit a parameter of the URL, and example queries for them.

import { createChip, createNote, h } from "./dom.js";
import { formatToken } from "./format.js";
import { addParameterListener, commitEdit, getParameter, navigate } from "./route.js";

const MAX_EXAMPLES = 6;

/** Create an input that shows the URL's `parameter` whenever that changes. */
export function createParameterInput(parameter, attributes, signal) {
  const options = { autocomplete: "off", autocapitalize: "off", spellcheck: "false", dir: "auto" };
  const input = h("input", { ...options, ...attributes });
  const syncValue = () => {
    // Assigning even an equal value would end the composition of an input method.
    if (input.value !== getParameter(parameter)) input.value = getParameter(parameter);
  };
  syncValue();
  addParameterListener([parameter], syncValue, signal);
  return input;
}

/** Create the box for the parameter `q`. Typing in it also applies `resets` to the URL. */
export function createQueryBox({ label, placeholder, resets = {} }, signal) {
  const writeText = (text) => navigate({ q: text, ...resets }, "q");
  const listeners = { input: () => writeText(input.value), change: commitEdit };
  const attributes = { type: "search", "aria-label": label, placeholder, ...listeners };
  const input = createParameterInput("q", attributes, signal);
  return {
    input,
    setText(text) {
      writeText(text);
      input.focus();
    },
  };
}

/** The terms with the largest loadings tend to be short, uninformative words. */
function findLongestTerm(loadings) {
  return loadings.reduce((best, { text }) => (text?.length > best.length ? text : best), "");
}

/** Return a note that offers a term of each of `components` to `box`, or null if there is none. */
export function renderExamples(components, box) {
  const terms = components.map((component) => findLongestTerm(component.terms ?? component.left));
  const examples = [...new Set(terms.filter(Boolean))].slice(0, MAX_EXAMPLES);
  const renderChip = (term) => createChip(term, () => box.setText(term), formatToken(term));
  return examples.length ? createNote("Try ", examples.map(renderChip)) : null;
}
