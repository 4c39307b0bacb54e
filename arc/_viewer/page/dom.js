// Building elements. A string only ever becomes a text node, and the page's policy forbids the
// functions that would parse one as markup.

/** h("a.chip.on", {href, onclick}, "text", child, [more]). Null and false children are left out. */
function h(selector, ...children) {
  const [tag, ...classes] = selector.split(".");
  const element = document.createElement(tag || "div");
  element.classList.add(...classes);
  return filled(element, children);
}

function svg(tag, ...children) {
  return filled(document.createElementNS("http://www.w3.org/2000/svg", tag), children);
}

/** An override of the direction would show "r\u202egnp.exe" as "rexe.png", so it is spelt out. */
function withoutOverrides(text) {
  return text.replace(/[\u202d\u202e]/g, (each) => `\\u${each.charCodeAt(0).toString(16)}`);
}

function filled(element, children) {
  for (const child of children.flat(Infinity)) {
    if (child?.constructor === Object) setAttributes(element, child);
    else if (child && typeof child === "string") element.append(withoutOverrides(child));
    else if (child || child === 0) element.append(child);
  }
  return element;
}

function setAttributes(element, attributes) {
  for (const [name, value] of Object.entries(attributes)) {
    if (name.startsWith("on")) element.addEventListener(name.slice(2), value);
    else if (name === "style") Object.assign(element.style, value);
    else if (value === true) element.setAttribute(name, "");
    else if (value || value === 0) element.setAttribute(name, value);
  }
}

/** Redraws only the items that changed, so that an update takes nobody's focus or half-typed text. */
function liveList(element, draw, keyOf = (_, place) => place) {
  let drawn = new Map();
  return Object.assign(element, {
    update(items) {
      const earlier = drawn;
      drawn = new Map();
      items.forEach((item, place) => {
        const [key, json] = [keyOf(item, place), JSON.stringify(item)];
        const old = earlier.get(key);
        drawn.set(key, old?.json === json ? old : { json, node: redrawn(old?.node, draw(item)) });
      });
      for (const [key, { node }] of earlier) if (!drawn.has(key)) node.remove();
      let next = element.firstChild;
      for (const { node } of drawn.values()) {
        if (node === next) next = next.nextSibling;
        else element.insertBefore(node, next);
      }
    },
  });
}

function liveRegion(draw) {
  const list = liveList(h(".region"), (value) => h(".region", draw(value)));
  return Object.assign(list, { show: (value) => list.update([value]) });
}

function redrawn(old, node) {
  if (!old) return node;
  const all = (root, selector) => [root, ...root.querySelectorAll(selector)];
  const focusable = "a, button, summary";
  const focused = all(old, focusable).indexOf(document.activeElement);
  const opened = all(old, "details").map((each) => each.open);
  all(node, "details").forEach((each, place) => (each.open = opened[place] ?? each.open));
  old.replaceWith(node);
  all(node, focusable)[focused]?.focus({ preventScroll: true });
  return node;
}

function section(title, ...children) {
  return h("section", h("h2", title), children);
}

/** Short facts in a row. */
function meta(...items) {
  const apart = (item) => (item && typeof item === "string" ? h("span", item) : item);
  return h(".meta", items.flat().map(apart));
}

function facts(pairs) {
  const known = pairs.filter(([, value]) => value && value.length !== 0);
  return h(
    "dl.facts",
    known.map(([name, value]) => [h("dt", name), h("dd", value)]),
  );
}

/** A form that cannot be sent twice at once, and that shows why it failed. */
function actionForm(selector, act, ...children) {
  const [fields, problem] = [h("fieldset", children), h("p.problem", { role: "alert" })];
  async function onsubmit(event) {
    event.preventDefault();
    const values = Object.fromEntries(new FormData(event.target, event.submitter));
    [fields.disabled, problem.textContent] = [true, ""];
    await act(values).catch((error) => (problem.textContent = error.message));
    fields.disabled = false;
    if (problem.textContent) event.submitter?.focus();
  }
  return h(`form${selector}`, { onsubmit }, fields, problem);
}

/** It is modal, and gone once it is closed. */
function showDialog(classes, label, ...children) {
  const onclose = () => dialog.remove();
  const dialog = h(`dialog.card${classes}`, { "aria-label": label, onclose }, children);
  document.body.append(dialog);
  dialog.showModal();
  return dialog;
}

function picture(source, alt) {
  return h("img", { src: `data:${source.media_type};base64,${source.data}`, alt });
}
