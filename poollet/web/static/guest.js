// A guest's serial console or screen. It connects again after a restart or a migration.

import { h } from "./dom.js";
import { openSocket } from "./server.js";

const asked = new URLSearchParams(location.hash.slice(1));
const machine = asked.get("machine") ?? "";
const display = /** @type {HTMLElement} */ (document.getElementById("display"));
const status = h("span.grow", { role: "status" }, "Connecting…");
const ENTER = 0xff0d;
const TAB = 0xff09;
const SHIFT = 0xffe1;
const BETWEEN_KEYS = 15; // milliseconds; a guest's keyboard buffer is short

/** @typedef {{ type: (text: string) => unknown, ctrlAltDel?: () => void }} Keyboard */

/** @param {string} subresource @param {(socket: WebSocket) => void} use */
function stayConnected(subresource, use) {
  const socket = openSocket(`stream/${subresource}?${new URLSearchParams({ machine })}`);
  const connected = () => {
    status.textContent = `Connected. ${subresource === "exec" ? "Press Enter for a prompt. " : ""}F6 leaves.`;
    display.classList.remove("stale");
  };
  socket.addEventListener("message", connected, { once: true });
  socket.addEventListener("close", ({ reason }) => {
    status.textContent = `Not connected: ${reason || "the connection has ended"}. Trying again.`;
    display.classList.add("stale");
    setTimeout(stayConnected, 1500, subresource, use);
  });
  use(socket);
}

/** @returns {Promise<Keyboard>} */
async function showConsole() {
  const [{ Terminal }, { FitAddon }] = await Promise.all([
    import("/vendor/xterm/xterm.mjs"),
    import("/vendor/xterm/addon-fit.mjs"),
  ]);
  // A guest's escape sequences must open no address.
  const terminal = new Terminal({
    screenReaderMode: true,
    fontSize: 14,
    linkHandler: { activate() {} },
  });
  const fit = new FitAddon();
  terminal.loadAddon(fit);
  terminal.open(display);
  new ResizeObserver(() => fit.fit()).observe(display);
  /** @type {WebSocket} */
  let current;
  stayConnected("exec", (socket) => {
    current = socket;
    socket.onmessage = ({ data }) => terminal.write(new Uint8Array(data));
  });
  terminal.onData(
    (text) => current.readyState === WebSocket.OPEN && current.send(new TextEncoder().encode(text)),
  );
  return { type: (text) => terminal.paste(text) };
}

/** @returns {Promise<Keyboard>} */
async function showScreen() {
  const { default: RFB } = await import("/vendor/novnc/core/rfb.js");
  /** @type {InstanceType<typeof RFB>} */
  let screen;
  stayConnected("screen", (socket) => {
    screen = new RFB(display, socket);
    screen.scaleViewport = true;
  });

  /** As on a US keyboard. @param {string} text */
  async function type(text) {
    for (const letter of text.replaceAll("\r\n", "\n")) {
      const point = letter.codePointAt(0) ?? 0;
      const isShifted = /[A-Z~!@#$%^&*()_+{}|:"<>?]/.test(letter);
      if (isShifted) screen.sendKey(SHIFT, "ShiftLeft", true);
      screen.sendKey(
        { "\n": ENTER, "\t": TAB }[letter] ?? (point < 256 ? point : 0x1000000 + point),
        null,
      );
      if (isShifted) screen.sendKey(SHIFT, "ShiftLeft", false);
      await new Promise((resume) => setTimeout(resume, BETWEEN_KEYS));
    }
  }

  return { type, ctrlAltDel: () => screen.sendCtrlAltDel() };
}

/** @param {Keyboard} keyboard */
function askForText(keyboard) {
  const text = /** @type {HTMLTextAreaElement} */ (h("textarea", { rows: 4, spellcheck: "false" }));
  const send = () => {
    dialog.close();
    keyboard.type(text.value);
  };
  const buttons = [
    h("button", { type: "button", onclick: () => dialog.close() }, "Close"),
    h("button.main", { type: "button", onclick: send }, "Type it"),
  ];
  const dialog = /** @type {HTMLDialogElement} */ (
    h(
      "dialog",
      { "aria-label": "Paste" },
      h("label", {}, h("span", {}, "Text to type into the guest"), text),
      h("div.bar.end", {}, buttons),
    )
  );
  dialog.onclose = () => dialog.remove();
  document.body.append(dialog);
  dialog.showModal();
}

document.title = `${machine} · poollet`;
const keyboard = await (asked.get("show") === "screen" ? showScreen() : showConsole());
const paste = h("button", { type: "button", onclick: () => askForText(keyboard) }, "Paste");
document
  .getElementById("bar")
  ?.append(
    status,
    paste,
    keyboard.ctrlAltDel
      ? h("button", { type: "button", onclick: keyboard.ctrlAltDel }, "Ctrl-Alt-Del")
      : "",
    h("a.button", { href: location.href, target: "_blank" }, "Own window"),
  );
// The guest takes Tab, so another key must lead out.
addEventListener(
  "keydown",
  (event) => {
    if (event.key !== "F6") return;
    event.preventDefault();
    event.stopPropagation();
    paste.focus();
  },
  true,
);
