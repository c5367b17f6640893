// Buttons, their forms, and the commands that they start.

import { h, update } from "./dom.js";
import { badge, problem, when } from "./parts.js";
import { call, messageOf } from "./server.js";
import { changed, may, state } from "./state.js";

/** Those that this tab has started, until they are dismissed. @type {Set<string>} */
const own = new Set();
/** Those whose end a form shows. @type {Set<string>} */
const inForms = new Set();
const fading = new Set();
let refusal = "";

/**
 * Nothing, for a user who may not press it.
 * @param {string} command @param {Values} given
 * @param {{ label?: string, of?: string, namespace?: string }} how
 */
export function button(command, given, { label, of, namespace } = {}) {
  const action = state.me?.actions[command];
  if (!action || !may(command, namespace)) return null;
  const text = label ?? action.label;
  const isDanger = /delete|remove|fence/.test(command) && command !== "undelete";
  const onclick = () =>
    asked(action, given).length ? openForm(action, given) : start(command, given);
  const named = of && `${text} ${of}`;
  return h(
    isDanger ? "button.danger" : "button",
    { type: "button", onclick, "aria-label": named },
    text,
  );
}

/** @param {Action} action @param {Values} given */
function asked(action, given) {
  const isFixed = (/** @type {Field} */ field) =>
    field.name in given || (field.name === "namespace" && state.me?.scope);
  return action.fields.filter((field) => field.label && !isFixed(field));
}

/** @param {string} command @param {Values} values */
async function start(command, values) {
  try {
    refusal = "";
    own.add((await call("tasks", { command, values })).id);
  } catch (error) {
    refusal = messageOf(error);
  }
  changed();
}

/** @param {Action} action @param {Values} given */
function openForm(action, given) {
  const subject = given.machine ?? given.pool;
  const title = h("h2", { id: "form-title" }, action.label, subject && `: ${subject}`);
  const dialog = /** @type {HTMLDialogElement} */ (
    h("dialog", { "aria-labelledby": "form-title" }, title)
  );
  const close = h("button", { type: "button", onclick: () => dialog.close() }, "Close");
  dialog.append(form(action, given, () => dialog.close(), close));
  dialog.onclose = () => {
    dialog.remove();
    changed();
  };
  addEventListener("hashchange", () => dialog.close(), { once: true });
  document.body.append(dialog);
  dialog.showModal();
}

/**
 * It is built once, and so keeps what was typed whatever happens.
 * @param {Action} action @param {Values} given @param {(values: Values) => void} done
 * @param {Child} moreButtons
 */
export function form(action, given, done, moreButtons) {
  const fields = asked(action, given);
  const outcome = h("div", { "aria-live": "polite" });
  const submit = /** @type {HTMLButtonElement} */ (
    h("button.main", { type: "submit" }, action.label)
  );
  const element = /** @type {HTMLFormElement} */ (
    h(
      "form",
      { "data-own": true, onsubmit },
      h("div.fields", {}, fields.map(input)),
      outcome,
      h("div.bar.end", {}, moreButtons, submit),
    )
  );
  let id = "";

  async function suggest() {
    const namespace = given.machine?.split("/")[0] ?? valuesIn(element).namespace ?? "";
    const choices = await call(`choices?${new URLSearchParams({ namespace })}`).catch(() => ({}));
    for (const list of element.querySelectorAll("datalist")) {
      /** @type {string[]} */
      const names = choices[list.dataset.choices ?? ""] ?? [];
      update(
        list,
        names.map((value) => h("option", { value })),
      );
    }
  }

  /** @param {Event} event */
  async function onsubmit(event) {
    event.preventDefault();
    submit.disabled = true;
    try {
      const values = { ...valuesIn(element), ...given };
      ({ id } = await call("tasks", { command: action.command, values }));
      own.add(id);
      inForms.add(id);
      state.listeners.add(follow);
      changed();
    } catch (error) {
      update(outcome, problem(messageOf(error)));
      submit.disabled = false;
    }
  }

  function follow() {
    const task = state.tasks.find((each) => each.id === id);
    if (!task && element.isConnected) return;
    if (task) update(outcome, task.state === "running" ? progressOf(task) : failureOf(task));
    if (task?.state === "running" && element.isConnected) return;
    state.listeners.delete(follow);
    inForms.delete(id);
    submit.disabled = false;
    if (element.isConnected && task?.state === "succeeded") done(valuesIn(element));
    else if (element.isConnected) own.delete(id);
    changed();
  }

  element.oninput = () => {
    if (!submit.disabled) update(outcome, null);
  };
  if (fields.some((field) => field.choices)) suggest();
  element.querySelector("[name=namespace]")?.addEventListener("change", suggest);
  return element;
}

/** @param {HTMLFormElement} element @returns {Values} */
export function valuesIn(element) {
  return Object.fromEntries([...new FormData(element)].map(([name, value]) => [name, `${value}`]));
}

/** @param {Field} field */
function input({ name, label, kind, hint, choices, required }) {
  if (kind === "switch")
    return h("label.switch", {}, h("input", { type: "checkbox", name }), label);
  const list = choices && `choices-${name}`;
  const how = {
    name,
    placeholder: hint,
    required,
    autocomplete: "off",
    autocapitalize: "off",
    spellcheck: "false",
  };
  const control =
    kind === "file" ? h("textarea", { ...how, rows: 3 }) : h("input", { ...how, list });
  const suggestions = list && h("datalist", { id: list, "data-choices": choices });
  return h(
    kind === "file" ? "label.wide" : "label",
    {},
    h("span", {}, label),
    control,
    suggestions,
  );
}

/** @param {Task} task @param {string} word */
function steer(task, word) {
  return () => call(`tasks/${task.id}/${word}`, {}).catch(() => {});
}

/** @param {Task} task */
function progressOf(task) {
  const cancel = h("button", { type: "button", onclick: steer(task, "cancel") }, "Cancel");
  if (!task.question)
    return h(
      "div.bar",
      {},
      h("span.grow.working", {}, task.progress.at(-1) ?? "Starting…"),
      cancel,
    );
  const yes = h("button.danger", { type: "button", onclick: steer(task, "yes") }, "Yes");
  const no = h("button", { type: "button", onclick: steer(task, "no"), autofocus: true }, "No");
  return [h("p.question", {}, task.question), h("div.bar.end", {}, no, yes)];
}

/** The lines before the last may have the causes, as a drain's do. @param {Task} task */
function failureOf({ state, progress }) {
  if (state === "succeeded" || state === "declined") return null;
  const earlier = progress.slice(0, -1).join("\n");
  return [problem(progress.at(-1)), earlier && h("pre", { tabindex: 0 }, earlier)];
}

/** @param {Task} task @param {Child} tools */
export function taskView(task, tools = null) {
  const title = h(
    "div.bar",
    {},
    badge(task.state),
    h("code.grow", {}, task.command),
    when(task.started),
    tools,
  );
  const isWide = /.{70}/.test(task.output);
  const output = task.output && h(isWide ? "pre.wide" : "pre", { tabindex: 0 }, task.output);
  return h(
    "article.task",
    { "data-key": task.id },
    title,
    task.state === "running" ? progressOf(task) : [output, failureOf(task)],
  );
}

const question = /** @type {HTMLDialogElement} */ (
  h("dialog", { role: "alertdialog", "aria-label": "Are you sure?" })
);
document.body.append(question);

/** What this tab has started: a question in a dialog, and the rest in a corner. */
export function ownTasks() {
  const shown = state.tasks.filter((task) => own.has(task.id) && !inForms.has(task.id));
  const asking = shown.find((task) => task.question);
  update(question, asking && progressOf(asking));
  question.oncancel = asking ? steer(asking, "no") : null;
  if (asking && !question.open) question.showModal();
  if (!asking) question.close();
  return h(
    "aside.tray",
    { "aria-label": "Your tasks", "aria-live": "polite" },
    problem(refusal),
    shown.filter((task) => task !== asking).map(inTray),
  );
}

/** @param {Task} task */
function inTray(task) {
  const dismiss = () => {
    own.delete(task.id);
    changed();
  };
  const needsReading =
    /failed|interrupted/.test(task.state) || task.command.startsWith("poollet drill");
  if (task.state !== "running" && !needsReading && !fading.has(task.id)) {
    fading.add(task.id);
    setTimeout(dismiss, task.output.includes("\n") ? 12_000 : 6000);
  }
  return taskView(
    task,
    h("button.plain", { type: "button", onclick: dismiss, "aria-label": "Dismiss" }, "×"),
  );
}
