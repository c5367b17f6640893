import { h } from "../dom.js";
import { size } from "../parts.js";

const WIDTH = 300;
const HEIGHT = 70;

/**
 * @param {number[][]} history each with the time, CPUs, memory, disk read and write, network in and out
 * @param {number} cpus @param {string} state
 */
export function graphs(history, cpus, state) {
  const last = history.at(-1);
  if (state === "Shutdown") return h("p.empty", {}, "It does not run.");
  if (state !== "Running") return h("p.empty", {}, "There are no figures now.");
  if (!last)
    return h("p.empty", {}, "Measuring… If this stays, this computer can't reach its host.");
  const rate = (/** @type {number} */ bytes) => `${size(bytes)}/s`;
  const span = Math.max(60, last[0] - history[0][0]);
  const until = new Date(1000 * last[0]).toLocaleTimeString();

  /** @param {string} title @param {Record<string, number>} columns @param {(value: number) => string} spell @param {number} least */
  const graph = (title, columns, spell, least) => {
    const series = Object.entries(columns);
    const top = Math.max(
      least,
      ...history.flatMap((point) => series.map(([, column]) => 1.1 * point[column])),
    );
    const line = (/** @type {number} */ column) =>
      history
        .map(
          (point) =>
            `${WIDTH * (1 - (last[0] - point[0]) / span)},${HEIGHT * (1 - point[column] / top)}`,
        )
        .join(" ");
    const legend = series.map(([name, column], index) =>
      h(`span.series-${index}`, {}, `${name} ${spell(last[column])}`),
    );
    const how = {
      viewBox: `0 -2 ${WIDTH} ${HEIGHT + 4}`,
      preserveAspectRatio: "none",
      role: "img",
      "aria-label": `${title}, on a scale to ${spell(top)}`,
    };
    const lines = series.map(([, column], index) =>
      h(`polyline.series-${index}`, { points: line(column) }),
    );
    return h(
      "figure",
      {},
      h("figcaption", {}, h("strong", {}, title), legend),
      h("svg", how, lines),
      h("small", {}, `0 to ${spell(top)}`),
    );
  };

  return [
    h(
      "div.graphs",
      {},
      graph("CPU", { "": 1 }, (busy) => `${Math.round((100 * busy) / cpus)}%`, cpus),
      graph("Memory on its host", { "": 2 }, size, 1),
      graph("Disk", { read: 3, written: 4 }, rate, 1 << 20),
      graph("Network", { in: 5, out: 6 }, rate, 1 << 17),
    ),
    h(
      "p.hint",
      {},
      `The ${Math.ceil(span / 60)} min up to ${until}. The console keeps half an hour, from when it was opened.`,
    ),
  ];
}
