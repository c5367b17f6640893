// What the pages show, and how it is kept current.

import { call, messageOf, openSocket, Refusal } from "./server.js";

const SILENT_AFTER = 12_000; // milliseconds; the server speaks every three seconds
const SIGNED_OUT = 4401;

export const state = {
  /** @type {Views["me"] | null} */
  me: null,
  /** @type {Map<string, Machine> | null} */
  machines: null,
  /** @type {Pool[] | null} */
  pools: null,
  /** @type {Task[]} */
  tasks: [],
  /** Why what is shown may be out of date. */
  problem: "",
  currentAt: new Date(),
  /** @type {Set<() => void>} */
  listeners: new Set(),
};

let isDue = false;

export function changed() {
  if (isDue) return;
  isDue = true;
  setTimeout(() => {
    isDue = false;
    for (const listener of state.listeners) listener();
  });
}

/** @param {() => void} signedOut */
export function stayCurrent(signedOut) {
  const socket = openSocket("live");
  let isFirst = true;
  let silence = setTimeout(lose, SILENT_AFTER);

  /** @param {CloseEvent} [event] */
  async function lose(event) {
    clearTimeout(silence);
    socket.onclose = socket.onmessage = null;
    socket.close();
    state.problem = "the console's server does not answer";
    changed();
    const refusal = await call("me").then(
      () => null,
      (error) => error,
    );
    if (event?.code === SIGNED_OUT || (refusal instanceof Refusal && refusal.status === 401))
      signedOut();
    else setTimeout(stayCurrent, 1000, signedOut);
  }

  socket.onclose = lose;
  socket.onmessage = ({ data }) => {
    clearTimeout(silence);
    silence = setTimeout(lose, SILENT_AFTER);
    const { machines, tasks, ...rest } = JSON.parse(data);
    Object.assign(state, rest);
    if (machines) {
      if (isFirst || !state.machines) state.machines = new Map();
      isFirst = false;
      for (const [name, row] of Object.entries(machines)) {
        if (row) state.machines.set(name, row);
        else state.machines.delete(name);
        expire((query) => query.machine === name);
      }
    }
    if (tasks) takeTasks(tasks);
    if (!state.problem) state.currentAt = new Date();
    changed();
  };
}

/** @param {Task[]} tasks */
function takeTasks(tasks) {
  const ended = (/** @type {Task[]} */ list) =>
    `${list.filter((each) => each.state !== "running").map((each) => each.id)}`;
  if (ended(tasks) !== ended(state.tasks)) expire(() => true);
  state.tasks = tasks;
}

/**
 * @template T
 * @typedef {{ data?: T, error?: string, query: Values, dueAt: number, isLoading: boolean }} Read
 */

/** @type {Map<string, Read<never>>} */
const reads = new Map();

/** @param {(query: Values) => boolean} isMeant */
function expire(isMeant) {
  for (const each of reads.values()) if (isMeant(each.query)) each.dueAt = 0;
}

/**
 * What the server last answered. While a page asks for it, it is read again when it is old.
 * @template {keyof Views} V
 * @param {V} view @param {Values} query @param {number} seconds
 * @returns {Read<Views[V]>}
 */
export function read(view, query = {}, seconds = 10) {
  const path = `${view}?${new URLSearchParams(query)}`;
  const entry = reads.get(path) ?? { query, dueAt: 0, isLoading: false };
  reads.set(path, entry);
  if (!entry.isLoading && entry.dueAt <= Date.now()) {
    // An answer from an earlier visit would look current.
    if (entry.dueAt && Date.now() - entry.dueAt > 60_000) entry.data = entry.error = undefined;
    entry.isLoading = true;
    entry.dueAt = Date.now() + 1000 * seconds;
    call(path)
      .then(
        (data) => Object.assign(entry, { data, error: undefined }),
        (error) =>
          Object.assign(entry, {
            data: undefined,
            error: messageOf(error),
            dueAt: Date.now() + 3000,
          }),
      )
      .finally(() => {
        entry.isLoading = false;
        changed();
      });
  }
  return entry;
}

/** @param {string} action @param {string} [namespace] */
export function may(action, namespace = state.me?.scope ?? "") {
  return read("rights", { namespace }, 300).data?.includes(action) ?? false;
}

/** @param {{ namespace: string, name: string }} subject */
export function nameOf(subject) {
  return `${subject.namespace}/${subject.name}`;
}
