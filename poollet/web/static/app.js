// Signs in, and shows the page that the address names.

import { h, update } from "./dom.js";
import { activityPage } from "./pages/activity.js";
import { backupsPage } from "./pages/backups.js";
import { hostsPage } from "./pages/hosts.js";
import { launchPage } from "./pages/launch.js";
import { machinePage } from "./pages/machine.js";
import { machinesPage } from "./pages/machines.js";
import { overviewPage } from "./pages/overview.js";
import { signInPage } from "./pages/sign-in.js";
import { trashPage } from "./pages/trash.js";
import { heading } from "./parts.js";
import { call, key, messageOf, Refusal } from "./server.js";
import { changed, state, stayCurrent } from "./state.js";
import { ownTasks } from "./tasks.js";

/** @type {Record<string, [string, (query: URLSearchParams) => Child]>} */
const PAGES = {
  "": ["Overview", overviewPage],
  machines: ["Machines", machinesPage],
  hosts: ["Hosts", hostsPage],
  backups: ["Backups", backupsPage],
  trash: ["Trash", trashPage],
  activity: ["Activity", activityPage],
};
const root = /** @type {HTMLElement} */ (document.getElementById("app"));
let canSignOut = false;

/** @returns {[string, string, Child]} its section, title and content */
function page() {
  const [path, search] = location.hash.replace(/^#\/?/, "").split("?");
  const [section, namespace, name, tab] = path.split("/");
  const query = new URLSearchParams(search);
  if (section === "machines" && name)
    return [section, name, machinePage(namespace, name, tab ?? "", query)];
  if (section === "launch") return ["machines", "Launch", launchPage()];
  if (Object.hasOwn(PAGES, section)) return [section, PAGES[section][0], PAGES[section][1](query)];
  return [
    "none",
    "Not found",
    [heading("There is no such page"), h("a", { href: "#/" }, "Go to the overview")],
  ];
}

function render() {
  if (!state.me) return;
  const [section, title, content] = page();
  document.title = `${title} · poollet`;
  const running = state.tasks.filter((task) => task.state === "running").length;
  const links = Object.entries(PAGES).map(([path, [label]]) =>
    h(
      "a",
      { href: `#/${path}`, "aria-current": path === section && "page" },
      label,
      path === "activity" && running > 0 && ` (${running})`,
    ),
  );
  const signOut = canSignOut && h("button.plain", { type: "button", onclick: leave }, "Sign out");
  const brand = h("span.brand", {}, h("img", { src: "icon.svg", alt: "" }), "poollet");
  const user = h("span.user", {}, state.me.scope || state.me.user.split(":").at(-1), signOut);
  const stale =
    state.problem &&
    h(
      "p.problem",
      {},
      `Not live: ${state.problem}. This is the state of ${state.currentAt.toLocaleTimeString()}. The console keeps trying.`,
    );
  update(
    root,
    h("header", {}, brand, h("nav", { "aria-label": "Sections" }, links), user),
    h("div.notice", { role: "alert" }, stale),
    h(state.problem ? "main.stale" : "main", { "data-key": title }, content),
    ownTasks(),
  );
}

async function leave() {
  await call("sign-out", {}).catch(() => {});
  key.set("");
  location.reload();
}

/** @param {string} why */
async function askToSignIn(why) {
  state.me = null;
  for (const dialog of document.querySelectorAll("dialog")) dialog.close();
  const { byToken } = await call("sign-in").catch(() => ({ byToken: false }));
  root.replaceChildren(signInPage(why, byToken));
}

async function begin() {
  const link = new URLSearchParams(location.hash.slice(1)).get("link");
  let why = "";
  if (link) {
    history.replaceState(null, "", "#/");
    await call("sign-in", { link }).then(
      (answer) => key.set(answer.key),
      (error) => {
        why = messageOf(error);
      },
    );
  }
  try {
    [state.me, { byToken: canSignOut }] = await Promise.all([call("me"), call("sign-in")]);
  } catch (error) {
    return askToSignIn(
      why || (error instanceof Refusal && error.status === 401 ? "" : messageOf(error)),
    );
  }
  stayCurrent(() => askToSignIn("your sign-in has ended"));
  render();
}

state.listeners.add(render);
addEventListener("hashchange", () => {
  if (location.hash.startsWith("#link=")) return location.reload();
  render();
  if (!root.querySelector("main")?.contains(document.activeElement))
    root.querySelector("h1")?.focus();
});
setInterval(changed, 2000); // times age, and reads become due
begin();
