// A model's name, state and main statistics.

import { h, updateChildren } from "./dom.js";
import { formatCount, formatNumber, formatPercent, getKindLabels } from "./format.js";

const STATES = {
  empty: ["Empty", "Nothing has been learned."],
  learning: ["Learning", "Accepted records are being applied."],
  refining: ["Refining", "A better basis is being computed."],
  caught_up: ["Caught up", "All writes are applied. The basis has not been shown to fit them."],
  converged: ["Converged", "Within the tolerance, measured on all stored data."],
  failed: ["Failed", "Accepted writes are safe in the log, and the worker keeps trying."],
  unknown: ["Unknown", "The service is not reporting. These figures may be out of date."],
};

function renderStatistic(name, value, caption) {
  return h(
    "div",
    { class: "card" },
    h("dt", {}, name),
    h("dd", {}, value),
    h("dd", { class: "muted" }, caption),
  );
}

function renderStatistics({ kind, settings }, report) {
  const residual = report.residual_estimated ? "Estimated residual" : "Residual";
  return [
    renderStatistic(
      `${getKindLabels(kind).record}s`,
      formatNumber(report.observations),
      `${formatNumber(report.unlearned)} not in the basis`,
    ),
    renderStatistic(residual, formatNumber(report.residual), `tolerance ${formatNumber(report.tolerance)}`),
    renderStatistic(
      "Effective rank",
      formatNumber(report.effective_rank),
      `of ${formatNumber(settings.rank)}`,
    ),
    renderStatistic(
      "Energy",
      report.effective_rank ? formatPercent(report.energy_share) : "–",
      "captured by the basis",
    ),
    renderStatistic("Backlog", formatNumber(report.backlog), `version ${report.version}`),
  ];
}

function describeSettings({ name, kind, settings, analyzer }) {
  const clauses = [
    /@(?!live$)/.test(name) && "Read-only snapshot",
    getKindLabels(kind).title,
    settings.order && `order ${settings.order}, in ${settings.unit}s`,
    settings.weighting && `weighting ${settings.weighting}`,
    analyzer?.language,
    settings.half_life && `half-life of ${formatCount(settings.half_life, getKindLabels(kind).record)}`,
    settings.learner.type === "sequential" && "sequential learner",
    settings.store === false && "one pass, with nothing stored to query",
  ];
  return clauses.filter(Boolean).join(" · ");
}

function describeDeadLetters(batches) {
  if (!batches.length) return null;
  const recordCount = batches.reduce((sum, batch) => sum + batch.records, 0);
  return `The model lacks ${formatCount(recordCount, "record")}, set aside: ${batches.at(-1).cause}`;
}

export function createSummaryPanel(model) {
  const state = h("p", { class: "state", role: "status" });
  const cause = h("p", { class: "alert", role: "alert", hidden: "" });
  const list = h("dl", { class: "statistics" });
  const settings = h("p", { class: "muted" });
  const title = h("div", {}, h("h1", {}, model.name), settings);

  function showState(stateName, warning) {
    const [label, explanation] = STATES[stateName];
    updateChildren(state, h("span", { class: "muted" }, explanation), h("strong", { class: stateName }, label));
    updateChildren(cause, warning);
    cause.hidden = !warning;
  }

  return {
    element: h("div", { class: "stack" }, h("header", { class: "title" }, title, state), cause, list),
    onDescription: (description) => updateChildren(settings, describeSettings(description)),
    onDisconnect: (errorMessage) => showState("unknown", errorMessage),
    onReport(report) {
      showState(report.state, report.cause ?? describeDeadLetters(report.set_aside));
      updateChildren(list, renderStatistics(model, report));
    },
  };
}
