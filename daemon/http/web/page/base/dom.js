// Making and updating elements. Text only ever enters the page as a text node.

const TOAST_MS = 2500;

/** @param {string} id */
export const byId = (id) => document.getElementById(id);

/**
 * Makes an element. Attributes that are false or absent, and children that are empty, are left out.
 * @param {string} tag
 * @param {Record<string, any>} attributes a function is a listener, as `onclick`
 * @param {...(Node | string | false | null | undefined)} children
 * @returns {HTMLElement}
 */
export function make(tag, attributes = {}, ...children) {
  const element = document.createElement(tag);
  for (const [name, value] of Object.entries(attributes)) {
    if (typeof value === "function") element.addEventListener(name.slice(2), value);
    else if (value !== false && value != null) element.setAttribute(name, value === true ? "" : value);
  }
  element.append(...children.filter(Boolean));
  return element;
}

/**
 * Sets the text only if it differs, so that a selection lasts and a live region does not repeat itself.
 * @param {Element} element
 * @param {string} [text]
 */
export function setText(element, text = "") {
  if (element.textContent !== text) element.textContent = text;
}

/**
 * @param {HTMLElement | SVGElement} element
 * @param {Record<string, string | number>} variables for the style sheet, without their dashes
 */
export function setVariables(element, variables) {
  for (const [name, value] of Object.entries(variables)) element.style.setProperty(`--${name}`, value);
}

/**
 * Keeps an element's children in step with a list. An item keeps its element, and with it the focus.
 * @template T
 * @param {Element} parent
 * @param {(item: T) => unknown} keyOf
 * @param {(item: T) => {element: Element, update?: (item: T) => void}} create
 * @returns {(items: T[]) => void}
 */
export function liveList(parent, keyOf, create) {
  let views = new Map();
  return (items) => {
    const focused = parent.contains(document.activeElement) && document.activeElement;
    const before = views;
    views = new Map(items.map((item) => [keyOf(item), before.get(keyOf(item)) ?? create(item)]));
    for (const [key, view] of before) if (!views.has(key)) view.element.remove();
    [...views.values()].forEach(({ element }, place) => {
      if (parent.children[place] !== element) parent.insertBefore(element, parent.children[place] ?? null);
    });
    for (const item of items) views.get(keyOf(item)).update?.(item);
    if (!focused) return;
    // The focus must not move to a neighbour, where a keystroke meant for one job would act on another.
    const target = focused.isConnected ? focused : parent.closest("section").querySelector("h2");
    target.focus({ preventScroll: true });
  };
}

/**
 * Runs an action unless the previous one is still under way, and shows its failure.
 * @param {HTMLElement} alert
 * @param {() => Promise<unknown>} action
 */
export async function attempt(alert, action) {
  if (alert.dataset.busy) return;
  alert.dataset.busy = "yes";
  setText(alert);
  try {
    await action();
  } catch (error) {
    setText(alert, error.message);
  } finally {
    delete alert.dataset.busy;
  }
}

/**
 * @param {string} [text] with code between backticks
 * @returns {(Node | string)[]}
 */
export const withCode = (text) =>
  (text ?? "").split("`").map((part, place) => (place % 2 ? make("code", {}, part) : part));

/** @param {string} text for screen readers */
export function announce(text) {
  byId("announcer").textContent = text;
}

/** @param {string} text shown for a moment and read out, as what an action changed may be out of view */
export function confirmAction(text) {
  const toast = make("p", {}, text);
  byId("toast").replaceChildren(toast);
  // Showing it anew raises it above an open dialog.
  byId("toast").hidePopover?.();
  byId("toast").showPopover?.();
  setTimeout(() => toast.remove(), TOAST_MS);
}

/**
 * Makes a button whose action's failure is shown.
 * @param {HTMLElement} alert
 * @param {string} label
 * @param {(button: HTMLElement) => unknown} action
 * @param {string} [style] its classes
 */
export function actionButton(alert, label, action, style) {
  const onclick = ({ target }) => attempt(alert, () => action(target));
  return make("button", { type: "button", class: style, onclick }, label);
}

/**
 * Returns whether this is a button's second press. The first changes its label to the warning.
 * @param {HTMLElement} button
 * @param {string} warning
 */
export function isConfirmed(button, warning) {
  if (button.classList.contains("armed")) return true;
  button.classList.add("armed");
  setText(button, warning);
  return false;
}

/**
 * @param {HTMLSelectElement} menu
 * @param {string[]} values
 * @param {...string} preferred the first of these that is among the values is chosen
 */
export function fillMenu(menu, values, ...preferred) {
  const chosen = preferred.find((value) => values.includes(value));
  menu.replaceChildren(...values.map((value) => new Option(value, value, false, value === chosen)));
}

/**
 * @param {Blob} blob
 * @param {string} alt
 */
export function pictureOf(blob, alt = "") {
  const src = URL.createObjectURL(blob);
  const release = () => URL.revokeObjectURL(src);
  return make("img", { src, alt, onload: release, onerror: release });
}

/** @param {Element} control whose value a script has changed for the user */
export const reportInput = (control) => control.dispatchEvent(new Event("input", { bubbles: true }));

/** @param {string} text */
export async function copy(text) {
  if (!navigator.clipboard) throw new Error("The browser lets a page copy only over HTTPS or on localhost.");
  await navigator.clipboard.writeText(text);
  confirmAction("Copied.");
}
