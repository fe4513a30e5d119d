// The last few minutes of values for which the service keeps no history.

const WINDOW_SECONDS = 300;
const TICK_INTERVAL_MS = 2000;

const getSeconds = () => performance.now() / 1000;

export class Timeline {
  #samples = [];

  /** `onTick` is called as time passes, because an unchanged value causes no report. */
  constructor(signal, onTick) {
    const timer = setInterval(onTick, TICK_INTERVAL_MS);
    signal.addEventListener("abort", () => clearInterval(timer));
  }

  addSample(values) {
    this.#samples.push({ ...values, time: getSeconds() });
    // The last sample before the window gives the value at its start.
    while (this.#samples[1]?.time < getSeconds() - WINDOW_SECONDS) this.#samples.shift();
  }

  getValues(field) {
    return this.#samples.map((sample) => sample[field]);
  }

  /** Build a step plot, because each value applies until the next report. */
  buildTrace(field, name, color) {
    const y = this.getValues(field);
    return {
      name,
      x: [...this.#samples.map((sample) => getSeconds() - sample.time), 0],
      y: [...y, y.at(-1)],
      mode: "lines",
      line: { color, shape: "hv" },
      hovertemplate: "%{y:,.4~r}<extra></extra>",
    };
  }

  buildAxis() {
    return {
      title: "seconds ago",
      range: [Math.min(getSeconds() - this.#samples[0].time, WINDOW_SECONDS), 0],
    };
  }
}
