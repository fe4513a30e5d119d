// Views with instructions, for when there is no data to show.

import { h } from "./dom.js";
import { getKindLabels } from "./format.js";
import { getApiKey } from "./api_key.js";

const EXAMPLES = {
  documents: {
    file: "DIRECTORY",
    route: "documents",
    record: { id: "T-1", text: "The VPN drops every hour" },
  },
  pairs: { file: "pairs.csv", route: "pairs", record: { left: "tea", right: "milk" } },
  ngrams: { file: "book.txt", route: "sentences", record: { text: "The cat sat on the mat." } },
};

function renderStep(sentence, command) {
  return [h("p", {}, sentence), h("pre", {}, command)];
}

function renderWriteExamples(name, kind) {
  if (!(kind in EXAMPLES)) return [];
  const { file, route, record } = EXAMPLES[kind];
  const url = new URL(".", location.href).href.slice(0, -1);
  const curl = [
    `curl ${url}/v1/models/${name}/${route}`,
    ...(getApiKey() === null ? [] : ['-H "Authorization: Bearer $EIGENSTREAM_API_KEY"']),
    `--json '${JSON.stringify(record)}'`,
  ];
  return [
    ...renderStep("Load your own files:", `eigenstream ingest ${name} ${file} --url ${url}`),
    ...renderStep(`Or send one ${getKindLabels(kind).record}:`, curl.join(" \\\n    ")),
  ];
}

function renderGuide(heading, lead, steps = []) {
  return h("section", { class: "card guide" }, heading, h("p", { class: "muted" }, lead), steps);
}

export function renderNoModels() {
  return renderGuide(
    h("h1", {}, "No models yet"),
    "The first write creates one, and it appears here automatically.",
    [
      ...renderWriteExamples("notes", "documents"),
      ...renderStep("Or start the service with models to try:", "eigenstream serve --demo"),
    ],
  );
}

/** `wasDeleted` is whether this page has seen the model or snapshot `name` exist. */
export function renderModelNotFound(name, wasDeleted) {
  const noun = name.includes("@") ? "snapshot" : "model";
  const [heading, lead] = wasDeleted
    ? [`The ${noun} ${name} has been deleted`, "If it is created again, it appears here automatically."]
    : [`No ${noun} is named ${name}`, "It has been deleted, or never existed."];
  return renderGuide(h("h1", {}, heading), lead);
}

export function renderUnreadableModel({ name, errorMessage }) {
  return renderGuide(h("h1", {}, `${name} cannot be read`), errorMessage);
}

export function renderEmptyModel({ name, kind }) {
  const lead = "Write to this model, and watch it learn here.";
  return renderGuide(h("h2", {}, "Nothing to show yet"), lead, renderWriteExamples(name, kind));
}
