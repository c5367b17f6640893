import { h, update } from "../dom.js";
import { problem } from "../parts.js";
import { call, key, messageOf } from "../server.js";
import { valuesIn } from "../tasks.js";

/** @param {string} why @param {boolean} byToken */
export function signInPage(why, byToken) {
  const outcome = h("div", {}, problem(why && `You are signed out: ${why}.`));

  /** @param {Event} event */
  async function onsubmit(event) {
    event.preventDefault();
    try {
      key.set((await call("sign-in", valuesIn(/** @type {HTMLFormElement} */ (event.target)))).key);
      location.reload();
    } catch (error) {
      update(outcome, problem(messageOf(error)));
    }
  }

  const token = h("input", {
    name: "token",
    type: "password",
    required: true,
    autocomplete: "off",
  });
  const ways = byToken
    ? [
        h(
          "form",
          { onsubmit },
          h("label", {}, h("span", {}, "Your token"), token),
          h("div.bar.end", {}, h("button.main", { type: "submit" }, "Sign in")),
        ),
        h(
          "p",
          {},
          "Or open the link that this prints: ",
          h("code", {}, `poollet ui --link ${location.origin}`),
        ),
      ]
    : h(
        "p",
        {},
        "Run ",
        h("code", {}, "poollet ui"),
        " again, and open the link that it prints. Each link works once.",
      );
  return h(
    "main.narrow",
    {},
    h("section.card", {}, h("h1", {}, "Sign in to poollet"), outcome, ways),
  );
}
