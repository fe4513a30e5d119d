// Format numbers and tokens for display.

const integerFormat = new Intl.NumberFormat("en", { maximumFractionDigits: 0 });
const threeDigitFormat = new Intl.NumberFormat("en", { maximumSignificantDigits: 3 });

const KINDS = {
  documents: { title: "Documents", record: "document" },
  pairs: { title: "Pairs", record: "pair" },
  ngrams: { title: "N-grams", record: "sentence" },
};

export function getKindLabels(kind) {
  return KINDS[kind] ?? { title: kind, record: "record" };
}

export function formatNumber(value) {
  if (value == null) return "–";
  if (value !== 0 && Math.abs(value) < 1e-4) return value.toExponential(1);
  return (Math.abs(value) >= 1000 ? integerFormat : threeDigitFormat).format(value);
}

export function formatCount(value, noun) {
  return `${formatNumber(value)} ${noun}${value === 1 ? "" : "s"}`;
}

export function formatPercent(fraction) {
  return fraction < 0.001 ? "<0.1%" : `${(100 * fraction).toFixed(1)}%`;
}

/** A record may contain megabytes, which would stall the page. */
export function truncateText(text, maxLength) {
  return text.length > maxLength ? `${text.slice(0, maxLength).toWellFormed()}…` : text;
}

/** Format a metadata value: a string as it is, and anything else as JSON. */
export function formatValue(value) {
  return typeof value === "string" ? value : JSON.stringify(value);
}

/** Make a sentence boundary (null) or a whitespace token visible. */
export function formatToken(spelling, boundaryName = "end") {
  return spelling === null ? `‹${boundaryName}›` : truncateText(spelling, 80).replace(/^\s+$/, "␣");
}
