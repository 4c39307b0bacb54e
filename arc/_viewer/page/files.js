// A delivered file: its preview in pages, its download, and where it is on disk.
//
// A file is {id, path, size, sha256}, as `delivered.listed` gives it.

const VIEW_NAMES = { pages: "Pages", text: "Text" };

const baseName = (path) => path.split("/").at(-1);
const fileAddress = ({ id, path, sha256 }) => address("file", id, { path, sha256 });

/** Saves bytes under a name. Their type is one that no browser would show or run. */
function saveAs(name, content) {
  const href = URL.createObjectURL(new Blob([content], { type: "application/octet-stream" }));
  h("a", { href, download: name }).click();
  setTimeout(() => URL.revokeObjectURL(href), 60_000);
}

/** A picture that fills the window when it is clicked. */
function enlargeable(source, alt) {
  function onclick() {
    const zoom = () => dialog.classList.toggle("zoomed");
    const buttons = [
      h("button", { onclick: () => dialog.close() }, "Close"),
      h("button", { onclick: zoom }, "Zoom"),
    ];
    const canvas = h(".canvas", picture(source, alt));
    const dialog = showDialog(".enlarged", alt, h(".row", buttons), canvas);
  }
  return h("button.canvas.enlarges", { onclick, title: "Enlarge" }, picture(source, alt));
}

function drawPager({ views = [], view, page, page_count: last }, turnTo) {
  function button(label, to, isOff) {
    const onclick = () => isOff || turnTo(view, to);
    return h("button", { "aria-disabled": isOff && "true", onclick }, label);
  }
  const number = h("input", { type: "number", max: last, value: page, "aria-label": "Page" });
  number.onchange = () => turnTo(view, Math.min(Math.max(Math.round(number.value), 1), last));
  const choice = (each) =>
    h(
      "button",
      { "aria-pressed": String(each === view), onclick: () => turnTo(each, 1) },
      VIEW_NAMES[each],
    );
  return [
    views.length > 1 && views.map(choice),
    last > 1 &&
      h(
        ".row",
        button("Previous", page - 1, page <= 1),
        h("label.quiet", number, ` of ${WHOLE.format(last)}`),
        button("Next", page + 1, page >= last),
      ),
  ];
}

function drawFilePage(file, shown, turnTo) {
  const save = () => fileContent(file).then((content) => saveAs(baseName(file.path), content));
  const isKeptCopy = shown.is_at_hand && !shown.is_current;
  const place = shown.is_current ? "On disk at " : "It was delivered at ";
  return [
    h(
      ".toolbar",
      shown.is_at_hand &&
        !shown.not_carried &&
        h("button", { onclick: () => save().catch(report) }, "Download"),
      drawPager(shown, turnTo),
    ),
    isKeptCopy &&
      h("p.notice.warn", "The file has changed or gone since. This is a kept copy of the task's."),
    [shown.not_carried, shown.note].map((text) => text && h("p.quiet", text)),
    shown.image && enlargeable(shown.image, `A preview of ${file.path}`),
    shown.nodes && h(".sheet-of-text", { tabindex: 0 }, markdown(shown.nodes)),
    h("p.quiet", place, h("code.pick", shown.location)),
  ];
}

/** The pages of a file. `state` is {view, page}, and is kept up to date. */
function fileViewer(file, state = { view: "", page: 1 }) {
  const body = liveRegion((shown) => drawFilePage(file, shown, turnTo));
  const element = h(".file-body");
  let turns = 0;
  async function turnTo(view, page) {
    const turn = ++turns;
    setAttributes(element, { "aria-busy": "true" });
    const shown = await readFilePage(file, view, page).catch((error) => error);
    if (turn !== turns) return;
    element.removeAttribute("aria-busy");
    if (shown instanceof Error) return element.replaceChildren(h("p.notice.bad", shown.message));
    if (!body.parentNode) element.replaceChildren(body);
    Object.assign(state, { view, page });
    body.show(shown);
  }
  return Object.assign(element, { load: () => turnTo(state.view, Math.max(state.page, 1)) });
}

/** One file. Its preview is read only once it is open and in sight, so a list can be long. */
function fileCard(file, { isOpen = true } = {}) {
  const viewer = fileViewer(file);
  function loadIfSeen(changes) {
    if (!changes.some((change) => change.isIntersecting)) return;
    sight.disconnect();
    viewer.load();
  }
  const sight = new IntersectionObserver(loadIfSeen, { rootMargin: "4000px 0px 600px" });
  const ontoggle = (event) => event.target.open && !viewer.firstChild && sight.observe(viewer);
  return h(
    "details.card.file",
    { open: isOpen, ontoggle },
    h(
      "summary",
      h("code.gist", file.path),
      h("span.quiet", bytes(file.size)),
      h("a", { href: fileAddress(file), "aria-label": `Open ${file.path}` }, "Open"),
    ),
    viewer,
  );
}

async function filePage(id) {
  const state = viewState({ path: "", sha256: "", view: "", page: 1 });
  const viewer = fileViewer({ id, path: state.path, sha256: state.sha256 }, state);
  viewer.load();
  const back = h("button", { onclick: () => history.back() }, "← Back");
  return {
    title: state.path,
    content: [h("header", meta(back), h("h1", state.path)), h(".card.whole-file", viewer)],
  };
}

/** On a saved page, which files are in it. */
async function carriedPage() {
  const files = await read("carried");
  const row = (file) =>
    h(
      "li",
      h("a", { href: fileAddress(file) }, h("code", file.path)),
      h("span.quiet", ` ${bytes(file.size)} · ${file.not_carried ?? "In this page."}`),
    );
  return {
    title: "Files",
    content: [
      h("header", meta(backTo(SNAPSHOT.task.task.id)), h("h1", "The files that this page carries")),
      h(".card.padded", h("ul.plain", files.map(row))),
    ],
  };
}
