import { h } from "../dom.js";
import { card, heading, once, table, when } from "../parts.js";
import { nameOf, read, state } from "../state.js";
import { button, valuesIn } from "../tasks.js";
import { backupsTable } from "./snapshots.js";

/** @param {URLSearchParams} query */
export function backupsPage(query) {
  const namespace = query.get("namespace") ?? state.me?.namespace ?? "";
  const choices = read("choices", { namespace }, 60).data;
  const targets = [...new Set([...(choices?.targets ?? []), ...query.getAll("target")])];
  const schedules = once(read("schedules"), (found) =>
    table(
      ["Name", "Machines", "When", "Keeps", "Last", ""],
      found.map(cells),
      "There are none. Add one, so that snapshots and backups are taken at set times.",
    ),
  );
  const others = (state.me?.scope ? [] : (choices?.namespaces ?? [])).filter(
    (each) => !/^(kube|ironcore|poollet)-/.test(each),
  );
  const link = (/** @type {string} */ each) =>
    h(
      "a",
      { href: `#/backups?namespace=${each}`, "aria-current": each === namespace && "page" },
      each,
    );

  /** A Machine that is gone comes back by this too. @param {string} from */
  const inTarget = (from) =>
    backupsTable(`${namespace}/`, from, ({ machine, id, name }) =>
      ["snapshot restore", "clone", "snapshot delete"].map((command) =>
        button(
          command,
          { machine: `${namespace}/${machine}`, snapshot: id, from },
          { namespace, of: `backup ${name} of ${machine}` },
        ),
      ),
    );

  return [
    heading("Backups"),
    card("Schedules", button("schedule create", {}), schedules),
    others.length > 1 && h("nav.tabs", { "aria-label": "Namespaces" }, others.map(link)),
    targets.map((target) => card(`Backups in ${target}`, null, inTarget(target))),
    state.me?.scope
      ? targetForm()
      : choices?.targets.length === 0 &&
        h("p.hint", {}, "There is no BackupTarget. The manual's page on backups makes one."),
  ];
}

/** A tenant may use targets that it may not list. */
function targetForm() {
  /** @param {Event} event */
  function onsubmit(event) {
    event.preventDefault();
    const values = valuesIn(/** @type {HTMLFormElement} */ (event.target));
    location.assign(`#/backups?${new URLSearchParams(values)}`);
  }
  const name = h("input", { name: "target", required: true, autocapitalize: "off" });
  return h(
    "form.card",
    { "data-own": true, "data-key": "target", onsubmit },
    h("label", {}, h("span", {}, "Another target, by the name that your operator gave"), name),
    h("div.bar.end", {}, h("button", { type: "submit" }, "List its backups")),
  );
}

/** @param {Schedule} schedule */
function cells(schedule) {
  const { machines, target, keepBackups } = schedule;
  return [
    h("span", {}, nameOf(schedule), schedule.problem && h("small.warning", {}, schedule.problem)),
    machines.length > 4 ? `${machines.length} Machines` : machines.join(", ") || "None",
    h("span", {}, h("code", {}, schedule.cron), h("small", {}, schedule.timeZone)),
    h(
      "span",
      {},
      `${schedule.keep} snapshots`,
      target && h("small", {}, `${keepBackups || "all"} backups in ${target}`),
      schedule.verifies && h("small", {}, "each is booted, to prove it"),
    ),
    when(schedule.last) || "Not yet",
    button(
      "schedule delete",
      { schedule: nameOf(schedule) },
      { namespace: schedule.namespace, of: `schedule ${schedule.name}` },
    ),
  ];
}
