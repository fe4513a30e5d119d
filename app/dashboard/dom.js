// Build elements. Strings only ever become text nodes, which is what keeps users' text inert.

/** Create an element. Function attributes become event listeners, and null children are skipped. */
export function h(tag, attributes = {}, ...children) {
  const element = document.createElement(tag);
  for (const [name, value] of Object.entries(attributes)) {
    if (typeof value === "function") element.addEventListener(name, value);
    // The content security policy forbids the style attribute, but not the object.
    else if (name === "style") Object.entries(value).forEach((entry) => element.style.setProperty(...entry));
    else if (value != null) element.setAttribute(name, value);
  }
  element.append(...flattenChildren(children));
  return element;
}

function flattenChildren(children) {
  return children.flat(Infinity).filter((child) => child != null);
}

/** Replace the children if they differ. Focus moves to the new one with its `data-key`, or to `parent`. */
export function updateChildren(parent, ...children) {
  const updated = parent.cloneNode();
  updated.append(...flattenChildren(children));
  if (updated.isEqualNode(parent)) return;
  const focused = parent.contains(document.activeElement) ? document.activeElement : null;
  parent.replaceChildren(...updated.childNodes);
  if (!focused) return;
  const keyed = [...parent.querySelectorAll("[data-key]")];
  (keyed.find((child) => child.dataset.key === focused.dataset.key) ?? parent).focus({ preventScroll: true });
}

export function createCard(title, caption, ...children) {
  return h(
    "section",
    { class: "card", "aria-label": title },
    h("header", {}, h("h2", {}, title), h("p", { class: "muted" }, caption)),
    ...children,
  );
}

export function createNote(...children) {
  return h("p", { class: "note" }, children);
}

/** Create a button. `key` must determine what `onClick` does, because an equal element is not replaced. */
export function createChip(key, onClick, ...children) {
  return h("button", { class: "chip", "data-key": key, click: onClick }, children);
}

/** Create a row of a `.bars` list, with a background bar that covers `fraction` of its width. */
export function createBarRow(label, valueText, fraction, className = null) {
  const style = { "--fraction": `${(100 * Math.max(fraction || 0, 0)).toFixed(1)}%` };
  return h("li", { class: className, style }, label, h("span", { class: "value" }, valueText));
}
