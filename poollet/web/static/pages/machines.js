import { h, typedIn } from "../dom.js";
import { badge, heading, linkTo, loading, table, when } from "../parts.js";
import { changed, may, nameOf, state } from "../state.js";
import { button } from "../tasks.js";
import { lacksBackup, needsAttention } from "./overview.js";

const AT_FIRST = 100; // rows
/** @type {Record<string, [string, (machine: Machine) => boolean]>} */
const ONLY = {
  attention: ["Needs attention", needsAttention],
  "no-backup": ["No recent backup", lacksBackup],
  "no-failover": ["Would not fail over", (each) => !each.failover || Boolean(each.failoverProblem)],
};
const byName = new Intl.Collator("en", { numeric: true });
/** @type {Set<string>} */
const selected = new Set();

export function launchLink() {
  return may("launch") && h("a.button.main", { href: "#/launch" }, "Launch");
}

/** @param {URLSearchParams} query */
export function machinesPage(query) {
  if (!state.machines) return [heading("Machines"), loading()];
  const all = [...state.machines.values()];
  const found = all
    .filter((each) => matches(each, query))
    .sort((a, b) => byName.compare(nameOf(a), nameOf(b)));
  const shown = found.slice(0, Number(query.get("rows")) || AT_FIRST);
  // An action is only for what can be seen.
  const chosen = shown.map(nameOf).filter((name) => selected.has(name));

  /** @param {string} name @param {string} value */
  function set(name, value) {
    if (value) query.set(name, value);
    else query.delete(name);
    history.replaceState(null, "", `#/machines?${query}`);
    changed();
  }

  /** @param {string} name @param {string} label @param {string[][]} options */
  function filter(name, label, options) {
    const option = (/** @type {string[]} */ [value, text]) =>
      h("option", { value, selected: value === (query.get(name) ?? "") }, text ?? value);
    const onchange = (/** @type {Event} */ event) => set(name, typedIn(event));
    return h("select", { "aria-label": label, onchange }, [["", label], ...options].map(option));
  }

  /** The address may name one that no Machine has. @param {string} name @param {(machine: Machine) => string} of */
  const values = (name, of) =>
    [...new Set([...all.map(of), query.get(name) ?? ""])]
      .filter(Boolean)
      .sort()
      .map((value) => [value, value === "Shutdown" ? "Stopped" : value]);
  const oninput = (/** @type {Event} */ event) => set("q", typedIn(event));
  const hint = "Search names, addresses and hosts";
  const filters = h(
    "div.bar.filters",
    { role: "search" },
    h("input.grow", {
      type: "search",
      value: query.get("q") ?? "",
      placeholder: hint,
      "aria-label": hint,
      oninput,
    }),
    filter(
      "state",
      "Any state",
      values("state", (each) => each.state),
    ),
    filter(
      "host",
      "Any host",
      values("host", (each) => each.pool),
    ),
    !state.me?.scope &&
      filter(
        "namespace",
        "Any namespace",
        values("namespace", (each) => each.namespace),
      ),
    filter(
      "only",
      "Any condition",
      Object.entries(ONLY).map(([value, [text]]) => [value, text]),
    ),
  );
  const status = chosen.length
    ? `${chosen.length} selected`
    : `${found.length} of ${all.length} Machines`;
  const commands = chosen.length ? ["start", "stop", "restart", "delete"] : [];
  const tools = h(
    "div.bar.selection",
    {},
    h("span.grow", { role: "status" }, status),
    commands.map((each) => button(each, { machine: chosen.join(" ") })),
  );
  const headings = [
    checkbox("all that are shown", shown.map(nameOf)),
    "Name",
    "State",
    "Addresses",
    "Host",
    "Class",
    "Last backup",
  ];
  const ifEmpty = all.length
    ? "No Machine fits the search and the filters."
    : "There are no Machines yet. Launch the first.";
  const more =
    found.length > shown.length &&
    h(
      "button",
      { type: "button", onclick: () => set("rows", `${found.length}`) },
      `Show all ${found.length}`,
    );
  return [
    heading("Machines", launchLink()),
    h("section.card.list", {}, filters, tools, table(headings, shown.map(cells), ifEmpty), more),
  ];
}

/** @param {Machine} machine @param {URLSearchParams} query */
function matches(machine, query) {
  const text = [
    nameOf(machine),
    machine.pool,
    ...machine.addresses,
    ...machine.guestAddresses,
  ].join(" ");
  const words = (query.get("q") ?? "").toLowerCase().split(" ");
  const exact = { state: machine.state, host: machine.pool, namespace: machine.namespace };
  return (
    words.every((word) => text.includes(word)) &&
    Object.entries(exact).every(([name, value]) => (query.get(name) ?? value) === value) &&
    (ONLY[query.get("only") ?? ""]?.[1]?.(machine) ?? true)
  );
}

/** @param {Machine} machine */
function cells(machine) {
  return [
    checkbox(nameOf(machine), [nameOf(machine)]),
    linkTo(machine),
    h("span", {}, badge(machine.state), machine.message && h("small", {}, machine.message)),
    [...new Set([...machine.addresses, ...machine.guestAddresses])].join(", "),
    machine.pool,
    machine.class,
    when(machine.lastBackup) || "None known",
  ];
}

/** @param {string} label @param {string[]} names */
function checkbox(label, names) {
  const checked = names.length > 0 && names.every((name) => selected.has(name));
  function onchange() {
    for (const name of names) selected[checked ? "delete" : "add"](name);
    changed();
  }
  return h("input", { type: "checkbox", "aria-label": `Select ${label}`, checked, onchange });
}
