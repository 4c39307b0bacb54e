// The frame: which page is shown, the side bar, and keeping both up to date.
//
// A page is {title, content, update(overview)}, and with `open(id)` it changes its own subject.

const PAGES = {
  task: taskPage,
  episode: episodeOrBatchPage,
  orchestrator: orchestratorPage,
  memory: memoryPage,
  questions: questionsPage,
  file: filePage,
  carried: carriedPage,
};
const POLL_MS = 700;
const [side, main, trouble] = ["side", "main", "trouble"].map((id) => document.getElementById(id));
let [shown, overview, taskLimit, visits, isOffline] = [{}, null, 50, 0, false];
let [saving, drawnVisit] = [0, 0];

function report(error) {
  trouble.textContent = error.message;
}

function moveAmongLinks(event) {
  const move = { ArrowDown: 1, j: 1, ArrowUp: -1, k: -1 }[event.key];
  const links = [...event.currentTarget.querySelectorAll("a")];
  if (!move || event.ctrlKey || event.metaKey || event.altKey) return;
  event.preventDefault();
  links[links.indexOf(document.activeElement) + move]?.focus();
}

const places = liveList(h(".places"), ({ page, name, number, tone, isShown }) =>
  h(
    "a",
    { href: address(page), "aria-current": isShown && "page" },
    name,
    number > 0 && h(`span.badge.${tone}`, number),
  ),
);
const taskLinks = liveList(
  h(".tasks"),
  (task) =>
    h(
      "a",
      {
        href: address("task", task.id),
        "aria-current": task.isShown && "page",
        title: task.prompt,
      },
      mark(task.is_waiting ? "waiting" : task.status),
      h("span", h("bdi.text", task.prompt || task.id), when(task.created_at)),
    ),
  (task) => task.id,
);
const scopeName = h("span.quiet");
const damage = liveList(h("div"), (text) => h("p.notice.bad", text));
const older = h(
  "button",
  { hidden: true, onclick: () => ((taskLimit *= 2), refresh()) },
  "Older tasks",
);

function drawSide() {
  scopeName.textContent = `scope ${overview.scope}`;
  damage.update(overview.damage);
  older.hidden = !overview.has_more;
  const pages = [
    { page: "memory", name: "Memory", number: overview.failed_jobs.length, tone: "bad" },
    { page: "questions", name: "Questions", number: overview.question_count, tone: "warn" },
  ];
  places.update(pages.map((each) => ({ ...each, isShown: each.page === shown.name })));
  taskLinks.update(overview.tasks.map((task) => ({ ...task, isShown: task.id === shown.taskId })));
}

function message(title, ...text) {
  return { title, content: h("header", h("h1", title), h("p.quiet", text)) };
}

async function pageAt(name, id) {
  if (Object.hasOwn(PAGES, name)) return PAGES[name](id);
  const latest = SNAPSHOT?.task.task ?? overview.tasks[0];
  if (latest) {
    history.replaceState(history.state, "", address("task", latest.id));
    return taskPage(latest.id);
  }
  const page = message(
    "No tasks yet",
    "One will appear here when you start it, as with ",
    h("code", "arc run"),
    ".",
  );
  return { ...page, update: ({ tasks }) => tasks.length > 0 && route() };
}

async function route(event) {
  const [visit, { name, id }, positions] = [++visits, currentAddress(), history.state?.positions];
  let page;
  clearTimeout(saving);
  document.querySelector("dialog")?.close();
  try {
    if (name === shown.name && shown.open) {
      drawnVisit = visit;
      return await shown.open(id);
    }
    page = { name, ...(await pageAt(name, id)) };
  } catch (error) {
    page = message("This cannot be shown", error.message);
  }
  if (visit !== visits) return;
  [shown, drawnVisit] = [page, visit];
  document.title = `${page.title.slice(0, 80)} · Arc`;
  main.replaceChildren(h(".page", page.content));
  restorePosition(main.firstChild, positions);
  if (event) main.focus({ preventScroll: true });
  if (SNAPSHOT) return;
  drawSide();
  await page.update?.(overview);
}

async function refresh() {
  try {
    overview = await read("overview", { limit: taskLimit });
    drawSide();
    await (visits ? shown.update?.(overview) : route());
    if (isOffline) [trouble.textContent, isOffline] = ["", false];
  } catch (error) {
    isOffline = true;
    report(error);
  }
}

/** Slower when an update is slow, since the task that is being watched needs the machine too. */
async function poll() {
  const start = performance.now();
  if (!document.hidden || !overview) await refresh();
  setTimeout(poll, Math.max(POLL_MS, 3 * (performance.now() - start)));
}

/** Not while the next page loads, since the address is then already that page's. */
const saveIfDrawn = () => drawnVisit === visits && savePosition();

function saveSoon() {
  clearTimeout(saving);
  saving = setTimeout(saveIfDrawn, 100);
}

history.scrollRestoration = "manual";
addEventListener("scroll", saveSoon, true);
for (const leaving of ["click", "beforeunload"]) addEventListener(leaving, saveIfDrawn, true);
addEventListener("hashchange", route);
addEventListener("keydown", (event) => {
  const search = main.querySelector("input[type=search]");
  if (event.key === "/" && search && !event.target.closest("input, textarea, dialog")) {
    event.preventDefault();
    search.focus();
  }
});
document.getElementById("skip").addEventListener("click", () => main.focus());
trouble.addEventListener("click", () => (trouble.textContent = ""));

const logo = svg(
  "svg",
  { viewBox: "0 0 16 16", "aria-hidden": "true" },
  svg("path", { d: "M2.5 12a5.5 7 0 0 1 11 0" }),
);
side.append(h(".brand", logo, h("b", "Arc"), scopeName));
if (SNAPSHOT) {
  document.body.classList.add("alone");
  scopeName.textContent = "a read-only copy of one task";
  const carried = SNAPSHOT.carried.filter((file) => !file.not_carried).length;
  const files = `Carries ${WHOLE.format(carried)} of ${count(SNAPSHOT.carried.length, "file")}`;
  if (SNAPSHOT.carried.length > 0) scopeName.after(link("carried", "", files));
  route();
} else {
  side.append(places, damage, h("h2", "Tasks"), taskLinks, older);
  side.addEventListener("keydown", moveAmongLinks);
  poll();
}
