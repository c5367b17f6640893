import { h, update } from "../dom.js";
import { heading, once, problem } from "../parts.js";
import { call, messageOf, upload } from "../server.js";
import { may, read, state } from "../state.js";
import { form, valuesIn } from "../tasks.js";

export function launchPage() {
  const content = once(read("rights", { namespace: state.me?.scope ?? "" }, 300), (rights) => {
    if (!rights.includes("launch"))
      return problem("You may not make Machines. Ask an operator for that right.");
    const shown = document.getElementById("launch");
    return shown ? h("section.card", { id: "launch", "data-own": true }) : launchForm();
  });
  return [heading("Launch a Machine"), content];
}

function launchForm() {
  const action = /** @type {Views["me"]} */ (state.me).actions.launch;
  const preview = h("div", { "aria-live": "polite" });
  const show = h("button", { type: "button", onclick: showPreview }, "Show as a command and YAML");
  const element = form(
    action,
    {},
    ({ namespace, name }) =>
      location.assign(`#/machines/${namespace?.trim() || state.me?.namespace}/${name.trim()}`),
    show,
  );

  async function showPreview() {
    if (!element.reportValidity()) return;
    update(preview, h("p.working", {}, "Working it out…"));
    try {
      /** @type {Task} */
      const task = await call("preview", { command: "launch", values: valuesIn(element) });
      const yaml = task.output
        ? [h("h2", {}, "As YAML"), h("pre", { tabindex: 0 }, task.output)]
        : problem(task.progress.at(-1));
      update(preview, h("h2", {}, "As a command"), h("pre", { tabindex: 0 }, task.command), yaml);
    } catch (error) {
      update(preview, problem(messageOf(error)));
    }
  }

  return h(
    "section.card",
    { id: "launch", "data-own": true },
    may("upload") && uploader(element),
    element,
    preview,
  );
}

/** The file's name becomes the image's. @param {HTMLFormElement} launch */
function uploader(launch) {
  const status = h("div", { "aria-live": "polite" });

  /** @param {Event} event */
  async function onchange(event) {
    const file = /** @type {HTMLInputElement} */ (event.target).files?.[0];
    if (!file) return;
    const name =
      file.name
        .toLowerCase()
        .match(/[a-z0-9]+/g)
        ?.join("-") ?? "upload";
    const progress = (/** @type {number} */ share) =>
      update(
        status,
        h(
          "p.working",
          {},
          share < 1
            ? `Uploading: ${Math.floor(100 * share)}%. Keep this tab open.`
            : "A host is converting it…",
        ),
      );
    try {
      await upload(name, file, progress);
      Object.assign(launch.elements.namedItem("image") ?? {}, { value: name });
      Object.assign(launch.elements.namedItem("iso") ?? {}, { checked: /\.iso$/i.test(file.name) });
      update(status, h("p.fine", {}, `It is now the image ${name}.`));
    } catch (error) {
      update(status, problem(messageOf(error)));
    }
  }

  const picker = h(
    "label",
    {},
    h("span", {}, "A disk image or an ISO"),
    h("input", { type: "file", onchange }),
  );
  return h("details", {}, h("summary", {}, "Upload an image"), picker, status);
}
