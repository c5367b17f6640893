import { h } from "../dom.js";
import { badge, card, heading, linkTo, loading, table, when } from "../parts.js";
import { nameOf, read, state } from "../state.js";
import { hostsTable } from "./hosts.js";
import { launchLink } from "./machines.js";

const RECENT = 48 * 3_600_000; // milliseconds
const MOST_ROWS = 8;

/** @param {Machine} machine */
export function lacksBackup(machine) {
  return !(Date.now() - Date.parse(machine.lastBackup) < RECENT);
}

/** @param {Machine} machine */
export function needsAttention(machine) {
  return Boolean(machine.message) || machine.state === "Unknown";
}

export function overviewPage() {
  if (!state.machines) return [heading("Overview"), loading()];
  const machines = [...state.machines.values()]
    .filter((each) => !each.isThrowAway)
    .sort((a, b) => nameOf(a).localeCompare(nameOf(b)));
  const states = [...new Set(["Running", "Shutdown", ...machines.map((each) => each.state)])];
  const count = (/** @type {string} */ name) =>
    h(
      "a.count",
      { href: `#/machines?state=${name}` },
      h("strong", {}, machines.filter((each) => each.state === name).length),
      badge(name),
    );
  const hosts = (state.pools ?? [])
    .filter((pool) => pool.state !== "Ready" || pool.cordoned)
    .map((pool) => [h("a", { href: "#/hosts" }, `Host ${pool.name}`), troubleOf(pool)]);
  const schedules = (read("schedules").data ?? [])
    .filter((each) => each.problem)
    .map((each) => [h("a", { href: "#/backups" }, `Schedule ${each.name}`), each.problem]);
  const amiss = machines
    .filter(needsAttention)
    .map((each) => [linkTo(each), each.message || "Its host is silent."]);
  const unsaved = machines
    .filter(lacksBackup)
    .map((each) => [linkTo(each, "/snapshots"), when(each.lastBackup) || "None known"]);
  const atRisk = machines
    .filter((each) => each.failoverProblem)
    .map((each) => [linkTo(each), each.failoverProblem]);
  const notAsking = machines.filter((each) => !each.failover).length;
  return [
    heading("Overview", launchLink()),
    h("div.counts", {}, states.map(count)),
    card(
      "Needs attention",
      null,
      some(
        ["What", "Why"],
        [...hosts, ...schedules, ...amiss],
        "attention",
        "Nothing. All is as it was asked for.",
      ),
    ),
    quotas(),
    card("Hosts", null, hostsTable(false)),
    h(
      "div.columns",
      {},
      card(
        "No backup in two days",
        null,
        some(["Machine", "Last backup"], unsaved, "no-backup", "No Machine lacks one."),
      ),
      card(
        "Could not fail over",
        null,
        some(
          ["Machine", "Why"],
          atRisk,
          "no-failover",
          notAsking < machines.length
            ? "Each Machine that asks for failover would get it."
            : "No Machine asks for failover.",
        ),
        notAsking > 0 &&
          notAsking < machines.length &&
          h(
            "p",
            {},
            h(
              "a",
              { href: "#/machines?only=no-failover" },
              `${notAsking} of ${machines.length} Machines`,
            ),
            " do not ask for it.",
          ),
      ),
    ),
  ];
}

/** @param {Pool} pool */
function troubleOf(pool) {
  if (pool.fenced) return "It is off, and fenced. Switch it on, and then uncordon it.";
  if (pool.state === "Offline") return "Its agent is silent. Its guests may well run on.";
  if (pool.state !== "Ready") return "Its libvirt does not answer. Run `poollet doctor` there.";
  return "It is cordoned, and gets no new Machines.";
}

/** @param {string[]} headings @param {Child[][]} rows @param {string} filter @param {string} ifEmpty */
function some(headings, rows, filter, ifEmpty) {
  const more =
    rows.length > MOST_ROWS &&
    h("p", {}, h("a", { href: `#/machines?only=${filter}` }, `${rows.length - MOST_ROWS} more`));
  return [table(headings, rows.slice(0, MOST_ROWS), ifEmpty), more];
}

function quotas() {
  /** @type {Values} */
  const words = { cpu: "CPUs", memory: "Memory", storage: "Disks" };
  const rows = (read("quotas").data ?? []).map(({ namespace, name, used, limit }) => {
    const what = name.startsWith("count/machines.")
      ? "Machines"
      : (words[name.replace("requests.", "")] ?? name);
    return [namespace, what, `${used ?? "?"} of ${limit}`];
  });
  return rows.length > 0 && card("Quota", null, table(["Namespace", "Of", "Used"], rows, ""));
}
