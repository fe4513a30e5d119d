// Charts of the convergence reports.

import { buildMessageFigure, createChart, getColor } from "./chart.js";
import { createCard, h } from "./dom.js";
import { formatCount, formatNumber, getKindLabels } from "./format.js";
import { Timeline } from "./timeline.js";

const MIN_PLOTTED_RESIDUAL = 1e-8;
const MAX_MEASUREMENTS = 500;
const UNMEASURED_MESSAGE = "Not measured yet";

const getOrdinals = (items) => items.map((_, index) => index + 1);
const buildIntegerAxis = (title, size) => ({ title, range: [0.4, size + 0.6], dtick: size < 8 ? 1 : null });

/**
 * Plot the `residual` of each of `items` with the tolerance, clamped because a log axis has no zero.
 * An item's `label` is shown on hover.
 */
function buildResidualFigure(items, tolerance, xAxis, style) {
  const residuals = items.map((item) => item.residual);
  const y = residuals.map((value) => (value === null ? null : Math.max(value, MIN_PLOTTED_RESIDUAL)));
  const measured = y.filter((value) => value !== null);
  if (!measured.length) return buildMessageFigure(UNMEASURED_MESSAGE);
  const [low, high] = [Math.min, Math.max].map((extremum) => Math.log10(extremum(...measured, tolerance)));
  const padding = 0.6 + (high - low) / 8;
  const dtick = Math.ceil((high - low + 1) / 5);
  const toleranceStyle = {
    mode: "lines",
    line: { color: getColor("good"), width: 1.5, dash: "dash" },
    hoverinfo: "skip",
  };
  const label = { text: "tolerance", font: { color: getColor("good") }, showarrow: false, yanchor: "bottom" };
  const lastResidual = formatNumber(residuals.at(-1));
  return {
    summary: `Residuals: the last is ${lastResidual}, the tolerance ${formatNumber(tolerance)}`,
    traces: [
      { x: [0, y.length + 1], y: [tolerance, tolerance], ...toleranceStyle },
      {
        x: getOrdinals(y),
        y,
        text: items.map((item) => `${item.label}: ${formatNumber(item.residual)}`),
        line: { color: getColor("accent") },
        hovertemplate: "%{text}<extra></extra>",
        ...style,
      },
    ],
    x: xAxis,
    y: { type: "log", range: [low - padding, high + padding], dtick, tickformat: ".0e" },
    annotations: [{ ...label, xref: "paper", x: 0, y: Math.log10(tolerance) }],
  };
}

/** Measurements are evenly spaced, because deletions and replacements do not increase the record count. */
function buildLearningFigure(measurements, tolerance, noun) {
  if (!measurements.length) return buildMessageFigure(UNMEASURED_MESSAGE);
  const items = [...measurements, ...measurements.slice(-1)].map(({ observations, residual }) => ({
    residual,
    label: formatCount(observations, noun),
  }));
  const tickvals = [...new Set([1, Math.ceil(items.length / 2)])];
  const ticktext = tickvals.map((tick) => formatNumber(measurements[tick - 1].observations));
  const xAxis = {
    title: `${noun}s at each measurement`,
    range: [1, items.length],
    tickvals: [...tickvals, items.length],
    ticktext: [...ticktext, "now"],
  };
  return buildResidualFigure(items, tolerance, xAxis, { mode: "lines" });
}

function buildComponentFigure({ components, tolerance }) {
  const items = components.map(({ residual }, index) => ({ residual, label: `component ${index + 1}` }));
  const style = { mode: "markers", marker: { size: 4 } };
  return buildResidualFigure(items, tolerance, buildIntegerAxis("component", items.length), style);
}

/** Append the residual of `report` if it is new. The service's `history` precedes the first report. */
function addMeasurement(measurements, { history, observations, residual }) {
  const previous = measurements.length ? measurements : history.filter((item) => item.residual !== null);
  if (residual === null || residual === previous.at(-1)?.residual) return previous;
  return [...previous, { observations, residual }].slice(-MAX_MEASUREMENTS);
}

function buildSpectrumFigure({ components }) {
  if (!components.length) return buildMessageFigure("No components yet");
  const y = components.map((component) => component.singular_value);
  const hovertemplate = "σ%{x} = %{y:.4~g}<extra></extra>";
  return {
    summary: `${y.length} singular values, from ${formatNumber(y[0])} down to ${formatNumber(y.at(-1))}`,
    traces: [{ type: "bar", x: getOrdinals(y), y, marker: { color: getColor("accent") }, hovertemplate }],
    x: buildIntegerAxis("component", y.length),
    y: { nticks: 5 },
    bargap: y.length > 50 ? 0 : 0.25,
  };
}

export function createConvergencePanel(kind, signal) {
  let latest = null;
  let measurements = [];
  const timeline = new Timeline(signal, () => backlogChart.draw());
  const buildBacklogFigure = () => ({
    summary: `The backlog is ${formatNumber(latest.backlog)}`,
    traces: [{ ...timeline.buildTrace("backlog", "backlog", getColor("accent")), fill: "tozeroy" }],
    x: timeline.buildAxis(),
    y: {
      range: [-0.02, 1.1].map((factor) => factor * Math.max(10, ...timeline.getValues("backlog"))),
      nticks: 5,
    },
  });
  const createTitledChart = (title, caption, buildFigure) => ({
    title,
    caption,
    ...createChart(() => latest && buildFigure(), signal),
  });
  const backlogChart = createTitledChart("Backlog", "records not yet applied", buildBacklogFigure);
  const charts = [
    createTitledChart("Residual", "as the model learns", () =>
      buildLearningFigure(measurements, latest.tolerance, getKindLabels(kind).record),
    ),
    createTitledChart("Residuals", "by component", () => buildComponentFigure(latest)),
    createTitledChart("Spectrum", "singular values", () => buildSpectrumFigure(latest)),
    backlogChart,
  ];
  return {
    element: h(
      "div",
      { class: "charts" },
      ...charts.map(({ title, caption, element }) => createCard(title, caption, element)),
    ),
    onReport(report) {
      latest = report;
      measurements = addMeasurement(measurements, report);
      timeline.addSample({ backlog: report.backlog });
      for (const { draw } of charts) draw();
    },
  };
}
