import { h } from "../dom.js";
import { badge, card, once, problem, size, table, when } from "../parts.js";
import { may, nameOf, read } from "../state.js";
import { filesCard, filesLink } from "./files.js";
import { actionOn } from "./machine.js";

/** @type {Values} */
const CONSISTENCY = {
  Frozen: "File systems frozen",
  Crash: "As after a power cut",
  Off: "While it was off",
};

/** @param {Machine} machine @param {URLSearchParams} query */
export function snapshotsTab(machine, query) {
  if (query.has("snapshot")) return filesCard(machine, query);
  const snapshots = read("snapshots", { machine: nameOf(machine) }, 3);
  const known = read("choices", { namespace: machine.namespace }, 60).data?.targets ?? [];
  const targets = [
    ...new Set([...known, ...(snapshots.data ?? []).map((each) => each.backup)]),
  ].filter(Boolean);
  const list = once(snapshots, (found) => {
    const rows = found
      .toReversed()
      .map((each) => [
        each.name,
        h(
          "span",
          {},
          badge(each.state),
          each.note && h("small", {}, each.note),
          each.bootLog &&
            h("details", {}, h("summary", {}, "Boot log"), h("pre", { tabindex: 0 }, each.bootLog)),
        ),
        h("span", {}, when(each.takenAt), h("small", {}, CONSISTENCY[each.consistency])),
        size(each.size),
        each.backup,
        actions(machine, { snapshot: each.name }, `snapshot ${each.name}`, each.state === "Ready"),
      ]);
    return table(
      ["Name", "State", "Taken", "Size", "Backed up to", ""],
      rows,
      "It has no snapshots.",
    );
  });
  return [
    card("Snapshots", actionOn(machine, "snapshot create"), list),
    targets.map((target) =>
      card(
        `Backups in ${target}`,
        null,
        backupsTable(nameOf(machine), target, (each) =>
          actions(machine, { snapshot: each.id, from: target }, `backup ${each.name}`, true),
        ),
      ),
    ),
    !targets.length &&
      h(
        "p.hint",
        {},
        "Snapshots are lost with their host. For backups, an operator makes a BackupTarget.",
      ),
  ];
}

/** @param {string} machine @param {string} target @param {(backup: Backup) => Child} actionsOf */
export function backupsTable(machine, target, actionsOf) {
  return once(read("backups", { machine, target }, 60), ({ backups, gap }) => {
    const rows = backups
      .toReversed()
      .map((each) => [
        each.machine,
        each.name,
        when(each.takenAt),
        CONSISTENCY[each.consistency],
        actionsOf(each),
      ]);
    return [
      problem(gap),
      table(["Machine", "Name", "Taken", "Consistency", ""], rows, "It has none."),
    ];
  });
}

/** @param {Machine} machine @param {Values} source @param {string} of @param {boolean} isReady */
function actions(machine, source, of, isReady) {
  const commands = [...(isReady ? ["snapshot restore", "clone"] : []), "snapshot delete"];
  const files = { href: filesLink(machine, source), "aria-label": `Files of ${of}` };
  return [
    isReady && may("files", machine.namespace) && h("a", files, "Files"),
    commands.map((command) => actionOn(machine, command, source, { of })),
  ];
}
