import { h } from "../dom.js";
import { heading, once, problem, size, table, when } from "../parts.js";
import { nameOf, read } from "../state.js";
import { button } from "../tasks.js";

export function trashPage() {
  const list = once(read("trash"), ({ entries, gaps }) => {
    const rows = entries.toReversed().map((entry) => {
      const machine = `${entry.namespace}/${entry.id}`;
      const how = { namespace: entry.namespace, of: entry.name };
      const actions = [
        button("undelete", { machine }, how),
        button("delete", { machine, purge: "on" }, { ...how, label: "Purge" }),
      ];
      return [
        nameOf(entry),
        entry.pool,
        when(entry.deletedAt),
        when(entry.expiresAt),
        size(entry.size),
        actions,
      ];
    });
    const ifEmpty = gaps.length
      ? "The hosts that answer have nothing in their trash."
      : "The trash is empty. A deleted Machine stays here for a day, with its disks and snapshots.";
    return [
      gaps.map(problem),
      table(["Machine", "Host", "Deleted", "Expires", "Size", ""], rows, ifEmpty),
    ];
  });
  return [heading("Trash"), h("section.card", {}, list)];
}
