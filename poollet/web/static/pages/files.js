import { h } from "../dom.js";
import { card, once, problem, size, table, when } from "../parts.js";
import { fetchFrom, messageOf } from "../server.js";
import { changed, nameOf, read } from "../state.js";

let saving = "";
let failure = "";

/** @param {Machine} machine @param {Values} source a snapshot, and for a backup its target */
export function filesLink(machine, source, path = "/") {
  return `#/machines/${nameOf(machine)}/snapshots?${new URLSearchParams({ ...source, path })}`;
}

/** @param {Machine} machine @param {URLSearchParams} query */
export function filesCard(machine, query) {
  const source = { snapshot: query.get("snapshot") ?? "", from: query.get("from") ?? "" };
  const parts = (query.get("path") ?? "").split("/").filter(Boolean);
  const pathOf = (/** @type {string[]} */ names) => `/${names.join("/")}`;
  const asked = (/** @type {string[]} */ names) => ({
    machine: nameOf(machine),
    ...source,
    path: pathOf(names),
  });
  const link = (/** @type {string} */ label, /** @type {string[]} */ names) =>
    h("a.long", { href: filesLink(machine, source, pathOf(names)) }, label);
  const trail = [
    link("Top", []),
    parts.map((name, index) => [" / ", link(name, parts.slice(0, index + 1))]),
  ];
  const listed = read("files", asked(parts), 3600);
  const cells = (/** @type {Views["files"][number]} */ { name, kind, ...facts }) => [
    kind === "file" ? h("span.long", {}, name) : link(name, [...parts, name]),
    kind === "file" ? size(facts.size) : kind,
    facts.modified > 0 && facts.modified < 2 ** 36
      ? when(new Date(1000 * facts.modified).toISOString())
      : "",
    /file|folder/.test(kind) &&
      h(
        "button",
        {
          type: "button",
          disabled: Boolean(saving),
          "aria-label": `Download ${name}`,
          onclick: () => save(asked([...parts, name]), kind === "file" ? name : `${name}.tar`),
        },
        "Download",
      ),
  ];
  const isOpening = !(listed.data || listed.error);
  return card(
    `Files in the ${source.from ? "backup" : "snapshot"}`,
    h("a", { href: `#/machines/${nameOf(machine)}/snapshots` }, "All snapshots"),
    h("p", {}, trail),
    problem(failure),
    saving && h("p.hint", { role: "status" }, `Fetching ${saving}…`),
    once(listed, (found) =>
      table(["Name", "Size", "Modified", ""], found.map(cells), "This folder is empty."),
    ),
    isOpening && h("p.hint", {}, "Its host opens the disks, which takes a while at first."),
  );
}

/** @param {Values} asked @param {string} name */
async function save(asked, name) {
  [saving, failure] = [name, ""];
  changed();
  try {
    const reply = await fetchFrom(`file?${new URLSearchParams(asked)}`);
    const href = URL.createObjectURL(await reply.blob());
    h("a", { href, download: name }).click();
    setTimeout(URL.revokeObjectURL, 60_000, href);
  } catch (error) {
    failure = `${name} was not saved: ${messageOf(error)}`;
  }
  saving = "";
  changed();
}
