// Charts that compare a model with a baseline on new writes, each scored before it is learned.

import { buildMessageFigure, createChart, getColor } from "./chart.js";
import { createCard } from "./dom.js";
import { formatNumber } from "./format.js";
import { Timeline } from "./timeline.js";

const SERIES_COLORS = ["accent", "series-3"];

/** Plot the report's `field`. `labels` names its two scores: the model's, then the baseline's. */
function createComparisonPanel({ title, caption, field, labels }, signal) {
  let latest = null;
  const timeline = new Timeline(signal, () => draw());
  const { element, draw } = createChart(() => {
    if (!latest) return buildMessageFigure("Write more to see it");
    const traces = Object.entries(labels).map(([score, label], index) =>
      timeline.buildTrace(score, `${label}: ${formatNumber(latest[score])}`, getColor(SERIES_COLORS[index])),
    );
    return {
      summary: traces.map(({ name }) => name).join(", "),
      traces,
      x: timeline.buildAxis(),
      y: { range: [0, 1.15 * Math.max(...traces.flatMap(({ y }) => y)) || 1], nticks: 4 },
      showlegend: true,
      legend: { orientation: "h", y: 1, yanchor: "bottom", font: { size: 13, color: getColor("text") } },
    };
  }, signal);
  return {
    element: createCard(title, caption, element),
    onReport(report) {
      latest = report[field];
      if (latest) timeline.addSample(latest);
      draw();
    },
  };
}

export function createPerplexityPanel(signal) {
  const caption = "of new writes, before they are learned; lower is better";
  const labels = { low_rank: "Low rank", kneser_ney: "Kneser-Ney" };
  const field = "running_perplexity";
  return createComparisonPanel({ title: "Running perplexity", caption, field, labels }, signal);
}

export function createRecallPanel(signal) {
  const caption = "of new pairs in the first ten items; higher is better";
  const labels = { recommend: "Recommend", popular: "Popular items" };
  return createComparisonPanel({ title: "Running recall", caption, field: "running_recall", labels }, signal);
}
