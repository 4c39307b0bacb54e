// A task's code, which is fetched when it is opened, and the notebook made of it.

function drawCodeStep(step) {
  const { code, command, ...others } = step.input;
  const paths = (label, all) =>
    all.length > 0 && `${label} ${all.slice(0, 10).join(", ")}${all.length > 10 ? ", …" : ""}`;
  const source = code ?? command;
  return h(
    ".step.padded",
    meta(
      mark(step.has_failed ? "failed" : "completed"),
      h("b", step.tool),
      step.episode_id && link("episode", step.episode_id, step.action),
    ),
    source !== undefined
      ? h("pre", asText(source))
      : Object.entries(others).map(([name, value]) => [h(".label", name), h("pre", asText(value))]),
    meta(
      paths("Read", step.read),
      paths("Wrote", step.wrote),
      paths("Typed by the model, not computed here:", step.typed),
    ),
  );
}

function codeView(id) {
  const steps = liveRegion(({ steps, left_out }) => [
    steps.map(drawCodeStep),
    steps.length + left_out === 0 && h("p.step.padded.quiet", "It has run none."),
    left_out > 0 && h("p.step.padded.quiet", `Only in the notebook: ${count(left_out, "step")}.`),
  ]);
  const load = async () => details.open && steps.show(await read("code", { id }));
  const details = h(
    "details.card.step.code",
    { ontoggle: () => load().catch(report) },
    h("summary", "Its cells, commands and file writes, in the order in which they ran"),
    steps,
  );
  const notebook = actionForm(
    ".row",
    async () => saveAs(`${id}.ipynb`, await read("notebook", { id })),
    h("span.quiet", "A notebook runs with no sandbox, so read it first."),
    h("button", "Download as a notebook"),
  );
  const element = h("section", h(".toolbar", h("h2", "Code"), !SNAPSHOT && notebook), details);
  return Object.assign(element, {
    show({ has_code }) {
      element.hidden = !has_code;
      return load();
    },
  });
}
