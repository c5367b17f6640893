// Builds elements. Strings become text nodes, and nothing here can parse markup.

const HANDLERS = /** @type {const} */ (["onclick", "oninput", "onchange", "onsubmit"]);
const IN_SVG = new Set(["svg", "polyline", "polygon"]);

/**
 * @param {string} tag a name, and classes after dots
 * @param {Record<string, unknown>} attributes those that start with "on" are handlers
 * @param {Child[]} children
 */
export function h(tag, attributes = {}, ...children) {
  const [name, ...classes] = tag.split(".");
  const space = IN_SVG.has(name) ? "2000/svg" : "1999/xhtml";
  const element = /** @type {HTMLElement} */ (
    document.createElementNS(`http://www.w3.org/${space}`, name)
  );
  element.classList.add(...classes.filter(Boolean));
  for (const [key, value] of Object.entries(attributes)) {
    if (typeof value === "function") Reflect.set(element, key, value);
    else if (value !== false && value != null)
      element.setAttribute(key, value === true ? "" : `${value}`);
  }
  append(element, children);
  return element;
}

/** @param {Element} parent @param {Child} child */
function append(parent, child) {
  if (Array.isArray(child)) for (const each of child) append(parent, each);
  else if (child instanceof Node) parent.append(child);
  else if (child || child === 0) parent.append(`${child}`);
}

/**
 * Gives an element new content in place, so that focus, typed text and frames stay.
 * @param {Element} parent @param {Child[]} children
 */
export function update(parent, ...children) {
  patchChildren(parent, h("div", {}, children));
}

/** @param {Element} shown @param {Element} wanted */
function patchChildren(shown, wanted) {
  const nodes = [...wanted.childNodes];
  while (shown.childNodes.length > nodes.length) shown.lastChild?.remove();
  for (const [index, node] of nodes.entries()) {
    const old = shown.childNodes[index];
    if (!old) shown.append(node);
    else if (old instanceof Element && node instanceof Element && isSame(old, node))
      patch(old, node);
    else if (!old.isEqualNode(node)) old.replaceWith(node);
  }
}

/** @param {Element} one @param {Element} other */
function isSame(one, other) {
  return (
    one.nodeName === other.nodeName &&
    one.getAttribute("data-key") === other.getAttribute("data-key")
  );
}

/** @param {Element} shown @param {Element} wanted */
function patch(shown, wanted) {
  if (shown.hasAttribute("data-own")) return; // whoever made it keeps it current
  for (const name of shown.getAttributeNames()) {
    if (!wanted.hasAttribute(name) && name !== "open") shown.removeAttribute(name);
  }
  for (const { name, value } of wanted.attributes) {
    if (shown.getAttribute(name) !== value) shown.setAttribute(name, value);
  }
  for (const name of HANDLERS) Reflect.set(shown, name, Reflect.get(wanted, name));
  if (shown instanceof HTMLInputElement && wanted instanceof HTMLInputElement) {
    shown.checked = wanted.checked;
    if (wanted.hasAttribute("value") && shown !== document.activeElement)
      shown.value = wanted.value;
  }
  patchChildren(shown, wanted);
  if (shown instanceof HTMLSelectElement) {
    shown.selectedIndex = Math.max(
      0,
      [...shown.options].findIndex((each) => each.defaultSelected),
    );
  }
}

/** @param {Event} event */
export function typedIn(event) {
  return /** @type {HTMLInputElement} */ (event.target).value;
}
