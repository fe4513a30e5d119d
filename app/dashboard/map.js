// A scatter plot of documents on two components, coloured by each one's dominant component.

import { createChart, getColor } from "./chart.js";
import { COMPONENT_COUNT } from "./components.js";
import { createCard, h, updateChildren } from "./dom.js";
import { formatCount, formatNumber, formatToken } from "./format.js";
import { navigate } from "./route.js";
import { throttle } from "./timers.js";

const MAX_POINTS = 1500;
const HIGHLIGHT_INTERVAL_MS = 200;
const HINT = "Point at a document for its first words. Click or tap to open it.";

/** Skip the first component, which dominates nearly every document because counts are positive. */
function findDominantComponent(coordinates) {
  const magnitudes = coordinates.slice(1).map(Math.abs);
  return magnitudes.some(Boolean) ? magnitudes.indexOf(Math.max(...magnitudes)) + 1 : 0;
}

function computeLeadingCosines(vector) {
  const length = Math.hypot(...vector) || 1;
  return vector.slice(0, COMPONENT_COUNT).map((value) => value / length);
}

/** Label an axis with its largest loadings and their signs. */
function formatAxisLabel(terms) {
  const formatLoading = ({ text, weight }) => `${weight < 0 ? "−" : "+"}${formatToken(text)}`;
  return terms.slice(0, 4).map(formatLoading).join(" ");
}

/** Create a component selector. It starts at `preferredIndex` if the model has that component. */
function createAxisSelector(name, preferredIndex, onChange) {
  const select = h("select", {
    change() {
      preferredIndex = select.selectedIndex;
      onChange();
    },
  });
  return {
    element: h("label", {}, name, select),
    getCoordinate: (coordinates) => coordinates[select.selectedIndex] ?? 0,
    setOptions(labels) {
      updateChildren(select, ...labels.map((label) => h("option", {}, label)));
      select.selectedIndex = preferredIndex < labels.length ? preferredIndex : 0;
    },
  };
}

export function createMapPanel(client) {
  let points = [];
  let requestedHits = [];
  let hits = [];
  let isScrolling = false;
  const caption = h("span");
  const preview = h("p", { class: "preview muted" }, HINT);
  const xSelector = createAxisSelector("X axis", 1, () => plot.draw());
  const ySelector = createAxisSelector("Y axis", 2, () => plot.draw());

  function buildTrace(tracePoints, marker) {
    const [x, y] = [xSelector, ySelector].map((axis) =>
      tracePoints.map((point) => axis.getCoordinate(point.coordinates)),
    );
    return { x, y, mode: "markers", hoverinfo: "none", marker };
  }

  function buildFigure() {
    const colors = Array.from({ length: COMPONENT_COUNT }, (_, index) => getColor(`series-${index + 1}`));
    const color = points.map((point) => colors[findDominantComponent(point.coordinates)]);
    const grid = { showgrid: true, zeroline: true, nticks: 6 };
    const documentCount = formatCount(points.length, "document");
    return {
      summary: `A map of ${documentCount}, with ${formatCount(hits.length, "hit")} ringed`,
      traces: [
        buildTrace(points, { color, size: points.length < 200 ? 9 : 5.5, opacity: 0.75 }),
        buildTrace(hits, { color: getColor("text"), size: 12, symbol: "circle-open", line: { width: 1.5 } }),
      ],
      x: grid,
      y: grid,
      hovermode: "closest",
    };
  }

  const getEventPoint = ({ points: [{ curveNumber, pointIndex }] }) =>
    [points, hits][curveNumber][pointIndex];
  const plot = createChart(buildFigure, client.signal, {
    plotly_click: (event) => isScrolling || navigate({ document: getEventPoint(event).id }),
    plotly_unhover: () => updateChildren(preview, HINT),
    plotly_hover(event) {
      const { id, excerpt } = getEventPoint(event);
      updateChildren(preview, h("bdi", {}, id), " ", excerpt);
    },
  });

  // Plotly reports the end of any touch as a click, even if it scrolled the page.
  plot.element.addEventListener("pointerdown", () => (isScrolling = false));
  plot.element.addEventListener("pointercancel", () => (isScrolling = true));
  // The mouse events that follow a tap would reach the dialog that it opened, and dismiss it.
  plot.element.addEventListener("touchend", (event) => event.cancelable && event.preventDefault());

  const projectHits = throttle(async () => {
    const projectedHits = requestedHits;
    const inputs = projectedHits.map(({ id }) => ({ id }));
    // A hit may have been deleted since, and the search will then be run again.
    const response = inputs.length ? await client.fetchJson("project", { inputs }).catch(() => null) : null;
    hits = (response?.vectors ?? []).map((vector, index) => ({
      ...projectedHits[index],
      coordinates: computeLeadingCosines(vector),
    }));
    plot.draw();
  }, HIGHLIGHT_INTERVAL_MS);

  const axes = h("div", { class: "axes" }, xSelector.element, ySelector.element);
  return {
    element: createCard("Map", caption, axes, plot.element, preview),
    /** Ring `documents`, each of which has an `id` and an `excerpt`. */
    highlightHits(documents) {
      requestedHits = documents;
      projectHits();
    },
    onComponents(components) {
      const labels = components.map(({ terms }, index) => `${index + 1}: ${formatAxisLabel(terms)}`);
      xSelector.setOptions(labels);
      ySelector.setOptions(labels);
      plot.draw();
    },
    async refresh() {
      try {
        const response = await client.fetchJson(`map?limit=${MAX_POINTS}&dimensions=${COMPONENT_COUNT}`);
        points = response.points;
        const sample = points.length < response.documents ? `${formatNumber(points.length)} of ` : "";
        updateChildren(
          caption,
          `${sample}${formatCount(response.documents, "document")}, coloured by component`,
        );
        plot.draw();
      } catch (error) {
        updateChildren(caption, points.length ? "Out of date. " : null, error.message);
      }
    },
  };
}
