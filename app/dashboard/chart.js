// Plotly charts in the page's theme. Plotly parses strings as HTML, so users' text must never reach it.

import { h } from "./dom.js";
import { throttle } from "./timers.js";

const REDRAW_INTERVAL_MS = 250;
const CONFIG = { displayModeBar: false, showTips: false, doubleClick: false };
const darkMode = matchMedia("(prefers-color-scheme: dark)");

export function getColor(name) {
  return getComputedStyle(document.documentElement).getPropertyValue(`--${name}`);
}

function buildAxis({ title, ...overrides } = {}) {
  return {
    title: { text: title, standoff: 6, font: { size: 11 } },
    automargin: true,
    fixedrange: true,
    gridcolor: getColor("grid"),
    zerolinecolor: getColor("line"),
    ticklabelstandoff: 4,
    ...overrides,
  };
}

function buildLayout(element, { x, y, ...overrides }) {
  return {
    width: element.clientWidth,
    height: element.clientHeight,
    margin: { l: 8, r: 12, t: 8, b: 8 },
    font: { family: getComputedStyle(element).fontFamily, size: 11, color: getColor("muted") },
    hoverlabel: {
      bgcolor: getColor("card"),
      bordercolor: getColor("line"),
      font: { color: getColor("text") },
    },
    paper_bgcolor: "transparent",
    plot_bgcolor: "transparent",
    showlegend: false,
    dragmode: false,
    xaxis: buildAxis({ showgrid: false, zeroline: false, ...x }),
    yaxis: buildAxis(y),
    ...overrides,
  };
}

export function buildMessageFigure(text) {
  const annotations = [{ text, xref: "paper", yref: "paper", showarrow: false, font: { size: 13 } }];
  return { summary: text, traces: [], x: { visible: false }, y: { visible: false }, annotations };
}

/**
 * `buildFigure()` returns `traces`, a `summary` for screen readers and layout overrides, or null if there
 * is nothing to draw. It is called on `draw()`, and when the size or the colours change.
 */
export function createChart(buildFigure, signal, listeners = {}) {
  const plot = h("div", { "aria-hidden": "true" });
  const element = h("div", { class: "chart", role: "img" }, plot);
  const draw = throttle(async () => {
    const figure = element.clientWidth && !signal.aborted && buildFigure();
    if (!figure) return;
    const { traces, summary, ...overrides } = figure;
    const isNew = !plot.data;
    element.ariaLabel = summary;
    await Plotly.react(plot, traces, buildLayout(element, overrides), CONFIG);
    if (isNew) Object.entries(listeners).forEach(([event, listener]) => plot.on(event, listener));
  }, REDRAW_INTERVAL_MS);

  const resizeObserver = new ResizeObserver(draw);
  resizeObserver.observe(element);
  darkMode.addEventListener("change", draw, { signal });
  signal.addEventListener("abort", () => {
    resizeObserver.disconnect();
    Plotly.purge(plot);
  });
  return { element, draw };
}
