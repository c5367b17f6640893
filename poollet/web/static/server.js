// Talks to the server. The key is in this origin's storage: a cookie would go to every port.

export class Refusal extends Error {
  /** @param {string} message @param {number} status */
  constructor(message, status) {
    super(message);
    this.status = status;
  }
}

export const key = {
  get: () => localStorage.getItem("key") ?? "",
  /** @param {string} value */
  set: (value) => localStorage.setItem("key", value),
};

/** @param {string} path @param {object} [body] @param {string} [method] */
export async function call(path, body, method = body ? "POST" : "GET") {
  const reply = await fetchFrom(path, body, method);
  return reply.json();
}

/** @param {string} path @param {object} [body] @param {string} [method] */
export async function fetchFrom(path, body, method) {
  const headers = { Authorization: `Bearer ${key.get()}` };
  const how = { method, headers, body: body && JSON.stringify(body) };
  const reply = await fetch(`api/${path}`, how).catch(() => {
    throw new Refusal("the console's server does not answer: is it still running?", 0);
  });
  if (!reply.ok) throw new Refusal(await reply.text(), reply.status);
  return reply;
}

/** @param {string} path */
export function openSocket(path) {
  const url = new URL(`api/${path}`, location.href);
  url.protocol = url.protocol.replace("http", "ws");
  const socket = new WebSocket(url, ["poollet", key.get() || "none"]);
  socket.binaryType = "arraybuffer";
  return socket;
}

/**
 * Unlike fetch, this tells its progress.
 * @param {string} name @param {File} file @param {(share: number) => void} progress
 * @returns {Promise<void>}
 */
export function upload(name, file, progress) {
  return new Promise((resolve, reject) => {
    const request = new XMLHttpRequest();
    request.open("PUT", `api/images?${new URLSearchParams({ name })}`);
    request.setRequestHeader("Authorization", `Bearer ${key.get()}`);
    request.upload.onprogress = (event) => progress(event.loaded / event.total);
    request.onloadend = () =>
      request.status === 200
        ? resolve()
        : reject(new Refusal(request.responseText || "the upload was cut off", request.status));
    request.send(file);
  });
}

/** @param {unknown} error */
export function messageOf(error) {
  return error instanceof Error ? error.message : `${error}`;
}
