// What Back and reload bring back: a view's settings, in the address, and how far it was scrolled.

/** The address is #name/id?settings. */
function currentAddress() {
  const [path, query] = location.hash.slice(1).split("?");
  const [name, id = ""] = path.split("/");
  return { name, id: decodedOrKept(id), settings: new URLSearchParams(query) };
}

/**
 * const state = viewState({filter: "", page: 1}); state.filter; state.page = 2;
 * A value has the type of its default, and only those that differ from it are in the address.
 */
function viewState(defaults) {
  const home = currentAddress();
  const values = { ...defaults };
  for (const [name, usual] of Object.entries(defaults)) {
    const text = home.settings.get(name);
    const value = { number: Number(text), boolean: text === "true" }[typeof usual] ?? text;
    if (text !== null && !Number.isNaN(value)) values[name] = value;
  }
  function set(_, name, value) {
    values[name] = value;
    const { name: page, id, settings } = currentAddress();
    if (page !== home.name || (id !== home.id && !shown.open)) return true; // it has been left
    if (value === defaults[name]) settings.delete(name);
    else settings.set(name, value);
    history.replaceState(history.state, "", address(page, id, settings));
    return true;
  }
  return new Proxy(values, { set });
}

/** Has Back and reload scroll `element` to where it was. Its `name` is unique on the page. */
function keepsScroll(name, element) {
  element.dataset.scroll = name;
  return element;
}

const scrollers = () => [
  ["", document.scrollingElement],
  ...[...document.querySelectorAll("[data-scroll]")].map((each) => [each.dataset.scroll, each]),
];

function savePosition() {
  const positions = scrollers().map(([name, each]) => [name, [each.scrollLeft, each.scrollTop]]);
  history.replaceState({ positions: Object.fromEntries(positions) }, "");
}

/** Goes there again as the page grows, since previews come late, until the person does anything. */
function restorePosition(page, positions) {
  if (!positions) return scrollTo(0, 0);
  const growth = new ResizeObserver(restore);
  function restore() {
    if (!page.isConnected) return growth.disconnect();
    for (const [name, element] of scrollers()) {
      if (name in positions) element.scrollTo(...positions[name]);
    }
  }
  restore();
  growth.observe(page);
  for (const use of ["wheel", "pointerdown", "keydown"]) {
    addEventListener(use, () => growth.disconnect(), { once: true, passive: true });
  }
}
