import { h } from "../dom.js";
import { badge, heading, loading, meter, size, table } from "../parts.js";
import { state } from "../state.js";
import { button } from "../tasks.js";

export function hostsPage() {
  const help =
    "CPUs and memory are what Machines have reserved. A drill harms nothing: it says what would happen if that host died now.";
  return [heading("Hosts"), h("section.card", {}, hostsTable(true)), h("p.hint", {}, help)];
}

/** @param {boolean} withActions */
export function hostsTable(withActions) {
  if (!state.pools) return loading();
  const machines = [...(state.machines?.values() ?? [])];
  const rows = state.pools.map((pool) => [
    h("span", {}, h("strong", {}, pool.name), h("small", {}, pool.address)),
    h("span", {}, badge(pool.fenced ? "Fenced" : pool.state), pool.cordoned && badge("Cordoned")),
    h(
      "a",
      { href: `#/machines?host=${pool.name}` },
      machines.filter((each) => each.pool === pool.name).length,
    ),
    meter(`CPUs of ${pool.name}`, pool.cpus, String),
    meter(`Memory of ${pool.name}`, pool.memory, size),
    meter(`Disk of ${pool.name}`, pool.disk, size),
    ...(withActions ? [actions(pool)] : []),
  ]);
  const headings = [
    "Host",
    "State",
    "Machines",
    "CPUs",
    "Memory",
    "Disk",
    ...(withActions ? [""] : []),
  ];
  return table(
    headings,
    rows,
    "No host has joined. `poollet token create` prints the line that adds one.",
  );
}

/** @param {Pool} pool */
function actions(pool) {
  const isSilent = pool.state === "Offline";
  const commands = ["drill", isSilent ? "fence" : "drain", ...(pool.cordoned ? ["uncordon"] : [])];
  return commands.map((command) => button(command, { pool: pool.name }, { of: pool.name }));
}
