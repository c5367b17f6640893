// The pieces that several pages have.

import { h } from "./dom.js";
import { nameOf, state } from "./state.js";

const GOOD = ["Running", "Ready", "Attached", "succeeded"];
const BAD = ["Unknown", "Offline", "Error", "Failed", "Lost", "Fenced", "failed"];
const QUIET = ["Shutdown", "declined"];

/** @param {number} bytes */
export function size(bytes) {
  const power = Math.min(4, Math.floor(Math.log2(Math.max(1, bytes)) / 10));
  return `${Number((bytes / 1024 ** power).toPrecision(3))} ${["B", "KiB", "MiB", "GiB", "TiB"][power]}`;
}

/** @param {string} moment */
export function when(moment) {
  if (!moment) return "";
  const minutes = (Date.parse(moment) - Date.now()) / 60_000;
  const [length, unit] =
    Math.abs(minutes) < 120 ? [1, "min"] : Math.abs(minutes) < 2880 ? [60, "h"] : [1440, "days"];
  const span = `${Math.round(Math.abs(minutes) / length)} ${unit}`;
  const text = Math.abs(minutes) < 1 ? "just now" : minutes < 0 ? `${span} ago` : `in ${span}`;
  return h("time", { datetime: moment, title: new Date(moment).toLocaleString() }, text);
}

/** @param {string} word */
export function badge(word) {
  const tone = GOOD.includes(word)
    ? "good"
    : BAD.includes(word)
      ? "bad"
      : QUIET.includes(word)
        ? "quiet"
        : "busy";
  return h(`span.badge.${tone}`, {}, word === "Shutdown" ? "Stopped" : word);
}

/** @param {Machine} machine @param {string} [tab] */
export function linkTo(machine, tab = "") {
  const name = state.me?.scope || machine.namespace === "default" ? machine.name : nameOf(machine);
  return h("a", { href: `#/machines/${nameOf(machine)}${tab}` }, name);
}

/**
 * On a narrow screen each row becomes a card, whose cells have their headings beside them.
 * @param {Child[]} headings @param {Child[][]} rows @param {Child} ifEmpty
 */
export function table(headings, rows, ifEmpty) {
  if (!rows.length) return h("p.empty", {}, ifEmpty);
  const labelOf = (/** @type {Child} */ heading) => (typeof heading === "string" ? heading : "");
  const heading = (/** @type {Child} */ each) =>
    h("th", { scope: "col" }, each || h("span.unseen", {}, "Actions"));
  const row = (/** @type {Child[]} */ cells) =>
    h(
      "tr",
      {},
      cells.map((cell, index) =>
        h(headings[index] ? "td" : "td.actions", { "data-label": labelOf(headings[index]) }, cell),
      ),
    );
  return h(
    "table",
    {},
    h("thead", {}, h("tr", {}, headings.map(heading))),
    h("tbody", {}, rows.map(row)),
  );
}

/** @param {string} title @param {Child} tools @param {Child[]} content */
export function card(title, tools, ...content) {
  return h("section.card", {}, h("div.bar", {}, h("h2", {}, title), tools), content);
}

/** @param {Child} title @param {Child[]} tools */
export function heading(title, ...tools) {
  return h("div.bar.top", {}, h("h1", { tabindex: -1 }, title), tools);
}

/** @param {Child} text */
export function problem(text) {
  return text ? h("p.problem", { role: "alert" }, text) : null;
}

export function loading() {
  return h("p.empty", { role: "status" }, "Loading…");
}

/**
 * @template T
 * @param {{ data?: T, error?: string }} read @param {(data: T) => Child} show
 */
export function once(read, show) {
  if (read.error) return problem(`This can't be shown: ${read.error}`);
  return read.data === undefined ? loading() : show(read.data);
}

/** @param {string} label @param {Amount | null} amount @param {(count: number) => string} spell */
export function meter(label, amount, spell) {
  if (!amount) return "";
  const total = amount.used + amount.free;
  const bar = h("meter", {
    value: amount.used,
    max: total || 1,
    high: 0.9 * total,
    optimum: 0,
    "aria-label": label,
  });
  return h("div.meter", {}, bar, `${spell(amount.used)} of ${spell(total)}`);
}
