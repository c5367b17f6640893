import { h } from "../dom.js";
import { badge, card, heading, loading, once, problem, size, table, when } from "../parts.js";
import { may, nameOf, read, state } from "../state.js";
import { button } from "../tasks.js";
import { graphs } from "./graphs.js";
import { snapshotsTab } from "./snapshots.js";

const TABS = {
  "": "Summary",
  snapshots: "Snapshots",
  console: "Console",
  screen: "Screen",
};

/** @param {string} namespace @param {string} name @param {string} tab @param {URLSearchParams} query */
export function machinePage(namespace, name, tab, query) {
  const machine = state.machines?.get(`${namespace}/${name}`);
  if (!state.machines) return [heading(name), loading()];
  if (!machine) {
    const places = [
      h("a", { href: "#/trash" }, "the trash"),
      ", or ",
      h("a", { href: "#/machines" }, "all Machines"),
    ];
    return [
      heading(name),
      h(
        "p.empty",
        {},
        `There is no Machine ${namespace}/${name} that you may see. Look in `,
        places,
        ".",
      ),
    ];
  }
  const isGuest = (/** @type {string} */ path) => path === "console" || path === "screen";
  const links = Object.entries(TABS)
    .filter(([path]) => !isGuest(path) || may(path, namespace))
    .map(([path, label]) =>
      h(
        "a",
        { href: `#/machines/${nameOf(machine)}/${path}`, "aria-current": path === tab && "page" },
        label,
      ),
    );
  const source = `guest.html#${new URLSearchParams({ machine: nameOf(machine), show: tab })}`;
  const content = isGuest(tab)
    ? h("iframe", {
        src: source,
        "data-key": source,
        title: `The ${tab} of ${name}`,
        allow: "fullscreen",
      })
    : tab === "snapshots"
      ? snapshotsTab(machine, query)
      : once(read("machine", { machine: nameOf(machine) }, 4), (found) => summary(machine, found));
  const power = machine.state === "Shutdown" ? ["start"] : ["stop", "restart"];
  const commands = [
    ...(/HostLost|HostOff/.test(machine.note) ? ["recover"] : power),
    "resize",
    "migrate",
    "clone",
    "delete",
  ];
  return [
    heading(
      [name, " ", badge(machine.state)],
      commands.map((command) => actionOn(machine, command)),
    ),
    h("nav.tabs", { "aria-label": `Pages of ${name}` }, links),
    h("div", { "data-key": tab }, content),
  ];
}

/**
 * @param {Machine} machine @param {string} command @param {Values} more
 * @param {{ label?: string, of?: string }} how
 */
export function actionOn(machine, command, more = {}, how = {}) {
  return button(
    command,
    { machine: nameOf(machine), ...more },
    { namespace: machine.namespace, ...how },
  );
}

/** @param {Machine} machine @param {Views["machine"]} found */
function summary(machine, { details, events, history }) {
  const failover = machine.failoverProblem
    ? `At risk: ${machine.failoverProblem}`
    : machine.failover
      ? "Yes"
      : "No";
  /** @type {[string, Child][]} */
  const facts = [
    ["Namespace", machine.namespace],
    ["Host", machine.pool],
    ["Size", `${details.cpus} CPU${details.cpus === 1 ? "" : "s"}, ${size(details.memory)}`],
    ["Addresses", machine.addresses.join(", ")],
    ["The guest reports", machine.guestAddresses.join(", ")],
    ["Profile", details.profile],
    ["Created", when(machine.created)],
    ["Last backup", when(machine.lastBackup) || "None known"],
    ["Last backup that booted", machine.lastBackup && (when(details.bootedBackup) || "None")],
    [
      "Fails over",
      [failover, actionOn(machine, "failover", {}, { label: "Change", of: "failover" })],
    ],
    [
      "Protected",
      [
        details.protected ? "Yes" : "No",
        actionOn(machine, details.protected ? "unprotect" : "protect"),
      ],
    ],
  ];
  const disks = details.disks.map((disk) => [
    disk.name,
    disk.size ? size(disk.size) : "",
    badge(disk.state),
    h("span.long", {}, disk.source),
    actionOn(machine, "disk remove", { disk: disk.name }, { of: `disk ${disk.name}` }),
  ]);
  const nics = details.nics.map((nic) => [
    nic.name,
    nic.network,
    badge(nic.state),
    h("span", {}, nic.addresses.join(", "), h("small", {}, nic.mac)),
    actionOn(machine, "nic remove", { nic: nic.name }, { of: `NIC ${nic.name}` }),
  ]);
  const said = events.map((event) => [
    when(event.time),
    h(event.warning ? "span.warning" : "span", {}, event.message),
  ]);
  return [
    explanation(machine, details),
    h(
      "section.card",
      { "aria-label": "Facts" },
      h(
        "dl",
        {},
        facts
          .filter(([, text]) => text)
          .map(([term, text]) => h("div", {}, h("dt", {}, term), h("dd", {}, text))),
      ),
    ),
    card("Use", null, graphs(history, details.cpus, machine.state)),
    h(
      "div.columns",
      {},
      card(
        "Disks",
        actionOn(machine, "disk add"),
        table(["Name", "Size", "State", "Source", ""], disks, "It has no disks."),
      ),
      card(
        "NICs",
        actionOn(machine, "nic add"),
        table(["Name", "Network", "State", "Addresses", ""], nics, "It has no NICs."),
      ),
    ),
    card("Events", null, table(["When", "What"], said, "Nothing has happened in the last hour.")),
  ];
}

/** @param {Machine} machine @param {Details} details */
function explanation(machine, details) {
  const waits = details.waitsFor.filter((each) => each !== machine.message).join("; ");
  const reasons = [
    machine.message,
    waits && `It waits for: ${waits}`,
    details.formerDisks,
    details.bootProblem,
  ].filter(Boolean);
  if (reasons.length) return h("div", {}, reasons.map(problem));
  /** @type {Values} */
  const usual = {
    Running: `runs on host ${machine.pool}`,
    Shutdown: "is stopped, as it was asked to be",
  };
  const readiness =
    machine.ready === false && machine.state === "Running"
      ? " Its guest does not pass its probe yet."
      : "";
  const text = usual[machine.state]
    ? `${usual[machine.state]}, and waits for nothing`
    : `is ${machine.state.toLowerCase()}`;
  return h("p.fine", {}, `${machine.name} ${text}.${readiness}`);
}
