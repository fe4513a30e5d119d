// Panels for `/next`: the next tokens of a text, or the right symbols for a left one.

import { createBarRow, createCard, createNote, h } from "./dom.js";
import { formatCount, formatNumber, formatPercent, formatToken } from "./format.js";
import { createQueryBox, renderExamples } from "./query_box.js";
import { createResults, renderUnknownTerms } from "./results.js";

const CLOSING_PUNCTUATION = /^[\p{Terminal_Punctuation}\p{Pe}]+$/u;

const renderToken = ({ text }) => h("bdi", {}, formatToken(text));

function renderCandidates({ candidates, unknown_terms: unknownTerms }, renderLabel) {
  const rows = candidates.map((candidate) => {
    const { probability } = candidate;
    const fraction = probability / candidates[0].probability;
    return createBarRow(renderLabel(candidate), formatPercent(probability), fraction);
  });
  const list = h("ol", { class: "bars candidates" }, rows);
  return [renderUnknownTerms(unknownTerms), rows.length ? list : createNote("No known token matches.")];
}

function renderPerplexity({ perplexity, tokens, oov }) {
  if (!tokens) return null;
  const coverage = `${formatCount(tokens, "token")}${oov ? `, ${formatNumber(oov)} of them unknown` : ""}`;
  return createNote(
    h("strong", {}, `Perplexity ${formatNumber(perplexity)}`),
    ` over ${coverage}. It leaves out the end of the last sentence, which /score includes by default.`,
  );
}

export function createNextWordPanel(client, unit) {
  async function appendCandidate(typed, unfinished, replacement) {
    const start = typed.slice(0, typed.length - unfinished.length);
    const isAttached = unit === "word" && CLOSING_PUNCTUATION.test(replacement);
    const completed = (isAttached ? start.trimEnd() : start) + replacement;
    // A space ends the word if the service would otherwise go on completing it.
    const next = await client.fetchJson("next", { typed: completed, limit: 1 }).catch(() => null);
    // A stale candidate would overwrite what has been typed since.
    if (box.input.value === typed) box.setText(next?.unfinished ? `${completed} ` : completed);
  }

  async function runQuery(parameters) {
    const typed = parameters.get("q") ?? "";
    const [next, scored] = await Promise.all([
      client.fetchJson("next", { typed }),
      client.fetchJson("score", { inputs: [typed], eos: false }),
    ]);

    function renderButton(candidate) {
      if (candidate.token === null) return renderToken(candidate);
      const click = () => appendCandidate(typed, next.unfinished, candidate.replacement);
      const attributes = { class: "link", "data-key": candidate.token, "data-typed": typed, click };
      return h("button", attributes, renderToken(candidate));
    }

    return [renderPerplexity(scored), renderCandidates(next, renderButton)];
  }

  const title = `Next ${unit}`;
  const box = createQueryBox({ label: title, placeholder: "Start a sentence" }, client.signal);
  const { element, refresh } = createResults(["q"], runQuery, client.signal);
  return { element: createCard(title, "choose one to add it to your text", box.input, element), refresh };
}

/** For a pairs model with `weighting: none`, which has no recommender. */
export function createRightSymbolPanel(client) {
  let components = [];

  async function runQuery(parameters) {
    const symbol = parameters.get("q");
    if (!symbol) return renderExamples(components, box);
    return renderCandidates(await client.fetchJson("next", { context: [symbol] }), renderToken);
  }

  const placeholder = "A left symbol, exactly as written";
  const box = createQueryBox({ label: "Predict", placeholder }, client.signal);
  const { element, refresh } = createResults(["q"], runQuery, client.signal);
  return {
    element: createCard("Predict", "the likeliest right symbols for a left one", box.input, element),
    refresh,
    onComponents(loaded) {
      components = loaded;
      if (!box.input.value) refresh();
    },
  };
}
