// A conversation, step by step.

const OPEN_CALLS = 6; // a trace with more than this starts folded
const FOLDED = {
  briefing: "Briefing",
  thinking: "Thinking",
  compacted: "Compacted to these notes",
};
const SPEAKERS = { prompt: "Asked", text: "Model", notice: "Arc" };
const PURPOSES = {
  file: "given to the thread",
  preview: "a preview for the thread",
  check: "checks an earlier result",
  code: "an earlier episode's code",
};
const TELLING = ["command", "code", "path", "pattern", "action", "query", "url", "question"];

const asText = (value) => (typeof value === "string" ? value : JSON.stringify(value, null, 2));

function drawCall(call, isOpen) {
  const names = Object.keys(call.input);
  const gist = call.input[TELLING.find((name) => names.includes(name)) ?? names[0]] ?? "";
  const hasEnded = "output" in call;
  const hasFailed = call.is_error || Boolean(call.exit_code);
  const isGist = (name) =>
    call.input[name] === gist && /^.{0,80}$/.test(asText(gist)) && names.length < 2;
  const shown = names.filter((name) => !isGist(name));
  return h(
    "details.step.call",
    { open: isOpen || hasFailed },
    h(
      "summary",
      mark(hasEnded ? (hasFailed ? "failed" : "completed") : call.start ? "running" : "queued"),
      h("b", call.name),
      h("code.gist", asText(gist).slice(0, 300)),
      PURPOSES[call.purpose] && h("span.quiet", PURPOSES[call.purpose]),
      call.changed_by_hook && h("span.quiet", "changed by a hook"),
      Number.isInteger(call.exit_code) && h("span.quiet", `exit ${call.exit_code}`),
      call.start && call.end && h("span.quiet", duration(call.end - call.start)),
    ),
    h(
      ".parts",
      shown.map((name) => [h(".label", name), h("pre", asText(call.input[name]))]),
      hasEnded && [
        h(".label", "result"),
        h(
          "",
          h(`pre.result${hasFailed ? ".bad" : ""}`, withLinks(call.output)),
          call.images.map((source) => enlargeable(source, "An image that the model was shown")),
        ),
      ],
    ),
  );
}

function drawStep(item, isOpen) {
  if (item.kind === "call") return drawCall(item, isOpen);
  if (item.kind in FOLDED) {
    return h("details.step.aside", h("summary", FOLDED[item.kind]), h("pre", item.text));
  }
  return h(
    `.step.said.${item.kind}`,
    h(".label", SPEAKERS[item.kind]),
    h("p.prose", withLinks(item.text)),
  );
}

function traceView() {
  const state = viewState({ steps: "" }); // "open" or "folded", once all have been
  let isOpen;
  const steps = liveList(h(".card.trace"), (item) => drawStep(item, isOpen));
  const setAll = (open) => () => {
    state.steps = open ? "open" : "folded";
    steps.querySelectorAll("details").forEach((each) => (each.open = open));
  };
  const buttons = [
    h("button", { onclick: setAll(true) }, "Open all"),
    h("button", { onclick: setAll(false) }, "Fold all"),
  ];
  const element = h("section", h(".toolbar", h("h2", "Trace"), buttons), steps);
  return Object.assign(element, {
    show(trace) {
      const isShort = trace.filter((item) => item.kind === "call").length <= OPEN_CALLS;
      isOpen = state.steps ? state.steps === "open" : isShort;
      element.hidden = trace.length === 0;
      steps.update(trace);
    },
  });
}

async function orchestratorPage(id) {
  const trace = traceView();
  const header = liveRegion(([status, tier, model]) =>
    h("header", meta(backTo(id), badge(status), tierChip(tier), model), h("h1", "Orchestrator")),
  );
  let page;
  async function load() {
    page = await read("orchestrator", { id });
    header.show([page.status, page.tier, page.model]);
    trace.show(page.trace);
  }
  await load();
  const update = () => UNENDED.includes(page.status) && load();
  return { title: "Orchestrator", taskId: id, content: [header, trace], update };
}

const backTo = (taskId) =>
  isAtHand("task", taskId) && h("span.back", link("task", taskId, "← Task"));
