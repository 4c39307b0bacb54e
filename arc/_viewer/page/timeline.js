// A lane for each thread. Only the lanes in view are in the document, so thousands stay quick.

const LANE_HEIGHT = 30;
const SPARE_LANES = 8;
const MOST_ARROWS = 300;
const ORDERS = {
  "In order": () => 0,
  "Dearest first": (lane) => -(lane.spend?.usd ?? 0),
  "Longest first": (lane) => lane.start - lane.end,
};
const FILTERS = {
  "Any status": () => true,
  "Went wrong": (lane) => !["completed", "waiting", ...UNENDED].includes(standingOf(lane)),
  "Not ended": (lane) => UNENDED.includes(lane.status),
};
STATUSES.call_failed = ["Completed after a failed call", "warn", "!"];
const standingOf = (lane) => lane.standing ?? lane.status;

/** Maps times to shares of the width. A long stretch with no event, such as a pause, is folded. */
function timeScale({ start, end, lanes }) {
  const edges = lanes.flatMap((lane) => [lane.start, lane.end, ...(lane.replies ?? []).flat()]);
  const times = [start, end, ...edges].filter(Boolean).sort((a, b) => a - b);
  const isLong = ([from, to]) => to - from > Math.max(600, (end - start) / 5);
  const gaps = times
    .slice(1)
    .map((to, place) => [times[place], to])
    .filter(isLong);
  const busy = Math.max(
    gaps.reduce((left, [from, to]) => left - (to - from), end - start),
    0.001,
  );
  const folded = busy / 10;
  const saved = (time, [from, to]) =>
    Math.min(Math.max((time - from) / (to - from), 0), 1) * (to - from - folded);
  const at = (time) =>
    gaps.reduce((offset, gap) => offset - saved(time, gap), time - start) /
    (busy + gaps.length * folded);
  const small = [1e-3, 0.01, 0.1, 1].flatMap((unit) => [unit, 2 * unit, 5 * unit]);
  const steps = [...small, 10, 15, 30, 60, 120, 300, 600, 1800, 3600, 7200, 21600];
  const step = steps.find((each) => busy / each <= 5) ?? Math.ceil(busy / 432000) * 86400;
  const ticks = [];
  for (let offset = 0; start + offset <= (gaps[0]?.[0] ?? end); offset += step) {
    ticks.push({ at: at(start + offset), label: offset ? duration(offset) : "0" });
  }
  const folds = gaps.map(([from, to]) => ({ from: at(from), to: at(to), seconds: to - from }));
  return { at, ticks, folds };
}

const percent = (share) => `${100 * share}%`;
const between = (from, to) => ({ style: { left: percent(from), width: percent(to - from) } });

function drawBars(lane, scale) {
  if (!lane.start) return null;
  const span = (from, to) => between(scale.at(from), scale.at(to));
  const look = `${tierClass(lane.tier)}.${statusOf(standingOf(lane)).tone}`;
  return [
    h(`.bar.${look}${lane.kind === "thread" ? "" : ".span"}`, span(lane.start, lane.end)),
    (lane.replies ?? []).map((reply) => h(`.bar.${tierClass(lane.tier)}`, span(...reply))),
  ];
}

/** A batch's lane has the action, so each of its items goes by what sets it apart. */
function nameItems(lanes) {
  const items = lanes.filter((lane) => lane.batch_id);
  for (const batch of Object.values(Object.groupBy(items, (lane) => lane.batch_id))) {
    const names = shortNames(batch.map((lane) => itemName(lane.item, lane.is_json)));
    batch.forEach((lane, place) => (lane.name = names[place]));
  }
}

function drawLane(lane, place, total, scale) {
  const page = { stage: null, orchestrator: "orchestrator" }[lane.kind];
  const spend = lane.spend?.requests ? lane.spend : null;
  const given = lane.parents?.length > 0 && `, given ${count(lane.parents.length, "episode")}`;
  return h(
    `a.lane.${lane.kind}${lane.batch_id ? ".item" : ""}`,
    {
      id: `lane-${place}`,
      href: page !== null && address(page ?? "episode", lane.id),
      role: "option",
      tabindex: -1,
      "aria-posinset": place + 1,
      "aria-setsize": total,
      style: { top: `${place * LANE_HEIGHT}px` },
    },
    h(".name", { title: lane.label }, mark(standingOf(lane)), h("bdi", lane.name ?? lane.label)),
    h(
      ".track",
      drawBars(lane, scale),
      h("span.unseen", lane.name && `${lane.label}, `, lane.tier, given),
    ),
    h(".figure", lane.start && duration(lane.end - lane.start)),
    h(".figure", spend && dollars(spend.usd)),
    h(".figure.extra", spend && SHORT.format(spend.input + spend.output)),
    h(".figure.extra", spend && cacheShare(spend)),
  );
}

/** From the end of one lane to the start of the lane that was given its episode. */
function drawArrow(from, to, scale, width, isChosen) {
  const [x1, x2] = [scale.at(from.lane.end) * width, scale.at(to.lane.start) * width - 1];
  const [y1, y2] = [from.place, to.place].map((place) => (place + 0.5) * LANE_HEIGHT);
  const turn = x2 - 13;
  const down = Math.sign(y2 - y1);
  const bend = Math.min(turn - x1, 5);
  const leave =
    bend > 0
      ? `M${x1} ${y1}H${turn - bend}q${bend} 0 ${bend} ${bend * down}`
      : `M${turn} ${y1 + 7 * down}`;
  const d = `${leave}V${y2 - 5 * down}q0 ${5 * down} 5 ${5 * down}H${x2}m-4 -3.5l4 3.5l-4 3.5`;
  return svg("path", { d, class: isChosen ? "arrow chosen" : "arrow" });
}

function timeline() {
  let data, scale, lanes, places;
  const state = viewState({ threads: "", status: "Any status", order: "In order", lane: "" });
  const remember = (name) => (event) => ((state[name] = event.target.value), arrange());
  const choice = (label, name, table) =>
    h(
      "select",
      { "aria-label": label, onchange: remember(name) },
      Object.keys(table).map((each) => h("option", { selected: each === state[name] }, each)),
    );
  const search = h("input", {
    type: "search",
    placeholder: "Filter threads",
    "aria-label": "Filter threads",
    value: state.threads,
    oninput: remember("threads"),
  });
  const [filter, order] = [choice("Status", "status", FILTERS), choice("Order", "order", ORDERS)];
  const [axis, grid, arrows] = [h(".track"), h(".track"), svg("svg", { class: "arrows" })];
  const underlay = h(".underlay", { "aria-hidden": "true" }, h(""), grid);
  const rows = liveList(
    h(".rows"),
    (row) => drawLane(...row, scale),
    ([lane]) => lane.kind + lane.id,
  );
  const sheet = h(".sheet", underlay, rows);
  const empty = h("p.empty", "No thread matches.");
  const list = h(
    ".lanes",
    { role: "listbox", tabindex: 0, "aria-label": "Threads", onscroll: draw, onkeydown, onclick },
    { onfocus: () => list.matches(":focus-visible") && choose(places.get(state.lane) ?? 0) },
    sheet,
  );
  const figures = [h(".figure", "Time"), h(".figure", "Cost")];
  const extras = [h(".figure.extra", "Tokens"), h(".figure.extra", "Cache")];
  const legend = h(
    ".legend",
    TIERS.map(tierChip),
    h("span.key.bad", "went wrong"),
    h("span.key.handed", "episode handed on"),
  );
  const element = h(
    "section",
    h(".toolbar", h("h2", "Timeline"), search, filter, order),
    h(
      ".card.timeline",
      h(".axis", h(".name", "Thread"), axis, figures, extras),
      list,
      empty,
      legend,
    ),
  );
  new ResizeObserver(() => data && draw()).observe(keepsScroll("lanes", list));

  function arrange() {
    const [words, key] = [search.value.trim().toLowerCase(), ORDERS[order.value]];
    const matches = ({ label, item, id, tier }) =>
      [label, item, id, tier].join(" ").toLowerCase().includes(words);
    lanes = data.lanes.filter(FILTERS[filter.value]).filter(matches);
    lanes.sort((a, b) => key(a) - key(b));
    places = new Map(lanes.map((lane, place) => [lane.id, place]));
    sheet.style.height = `${lanes.length * LANE_HEIGHT}px`;
    empty.hidden = lanes.length > 0;
    draw();
  }

  function draw() {
    const first = Math.max(Math.floor(list.scrollTop / LANE_HEIGHT) - SPARE_LANES, 0);
    const last = first + Math.ceil(list.clientHeight / LANE_HEIGHT) + 2 * SPARE_LANES;
    const drawnWith = (lane, place) => [{ ...lane, until: data.end }, first + place, lanes.length];
    rows.update(lanes.slice(first, last).map(drawnWith));
    const active = `lane-${places.get(state.lane)}`;
    for (const row of rows.children) row.ariaSelected = String(row.id === active);
    list.setAttribute("aria-activedescendant", places.has(state.lane) ? active : "");

    const [width, inView] = [grid.clientWidth, (place) => place >= first && place < last];
    const paths = [];
    lanes.forEach((lane, place) => {
      for (const id of lane.start ? (lane.parents ?? []) : []) {
        const from = { place: places.get(id), lane: lanes[places.get(id)] };
        const isShown = inView(place) || (inView(from.place) && paths.length < MOST_ARROWS);
        if (from.lane?.end && isShown) {
          paths.push(
            drawArrow(from, { lane, place }, scale, width, [id, lane.id].includes(state.lane)),
          );
        }
      }
    });
    arrows.replaceChildren(...paths);
  }

  function reveal(place) {
    const top = place * LANE_HEIGHT;
    list.scrollTop = Math.min(Math.max(list.scrollTop, top + LANE_HEIGHT - list.clientHeight), top);
  }

  function choose(wanted) {
    const place = Math.min(Math.max(wanted, 0), lanes.length - 1);
    state.lane = lanes[place]?.id ?? "";
    reveal(place);
    draw();
  }

  function onclick(event) {
    const row = event.target.closest(".lane");
    if (row) state.lane = lanes[row.ariaPosInSet - 1].id;
  }

  function onkeydown(event) {
    const [place, page] = [
      places.get(state.lane) ?? -1,
      Math.floor(list.clientHeight / LANE_HEIGHT),
    ];
    const moves = { ArrowDown: 1, j: 1, ArrowUp: -1, k: -1, PageDown: page, PageUp: -page };
    const move = { ...moves, Home: -lanes.length, End: lanes.length }[event.key];
    if (event.ctrlKey || event.metaKey || event.altKey || !(move || event.key === "Enter")) return;
    event.preventDefault();
    choose(place + (move ?? 0));
    if (!move) document.getElementById(`lane-${places.get(state.lane)}`)?.click();
  }

  function show(latest) {
    [data, scale] = [latest, timeScale(latest)];
    nameItems(data.lanes);
    const place = (at) => ({ style: { left: percent(at) } });
    const isClear = ({ at }) => at < 0.96 && scale.folds.every((fold) => at < fold.from - 0.08);
    axis.replaceChildren(
      ...scale.ticks.filter(isClear).map((tick) => h("span", place(tick.at), tick.label)),
      ...scale.folds.map((f) => h("span", place((f.from + f.to) / 2), `+${duration(f.seconds)}`)),
    );
    grid.replaceChildren(
      ...scale.ticks.map((tick) => h(".tick", place(tick.at))),
      ...scale.folds.map((fold) => h(".fold", between(fold.from, fold.to))),
      arrows,
    );
    arrange();
  }

  return Object.assign(element, { show });
}
