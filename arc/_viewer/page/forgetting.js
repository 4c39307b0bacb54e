// Forgetting an item or a text: a preview first, and afterwards a receipt.

const inFull = (items, draw) =>
  items.length > 0 &&
  h(
    "ul.bullets.capped",
    items.map((item) => h("li", draw(item))),
  );

const drawPlace = ({ kind, id, page, label }) => [
  h("span.quiet", `${kind} `),
  page ? link(page, id, label || id) : label || h("code", id),
];

function drawReceipt(receipt, onChange) {
  const counts = (table) =>
    Object.entries(table)
      .map(([name, n]) => `${name} ${WHOLE.format(n)}`)
      .join(", ");
  const [removed, rewritten] = receipt.dry_run ? ["Removes", "Rewrites"] : ["Removed", "Rewrote"];
  const quoting = "In prompts, summaries and traces, its words become “[forgotten]”.";
  const items = receipt.dry_run && inFull(receipt.items, (i) => h("span.quiet", i.text || i.id));
  const stillHeld = ({ text, places }) =>
    h(
      ".stack",
      h(
        ".row",
        h("b", `“${text.slice(0, 120)}”`),
        h("button", { onclick: () => forgetTextDialog(text, onChange) }, "Forget this text…"),
      ),
      inFull(places, drawPlace),
    );
  const held = receipt.dry_run
    ? ["Found in", receipt.held[0] && inFull(receipt.held[0].places, drawPlace)]
    : ["Still stored", receipt.held.length > 0 && h(".stack", receipt.held.map(stillHeld))];
  return facts([
    [removed, [counts(receipt.removed) || "nothing", items]],
    [rewritten, counts(receipt.rewritten) && [counts(receipt.rewritten), h("p.quiet", quoting)]],
    held,
    ["Out of reach", inFull(receipt.copies_kept, (text) => text)],
  ]);
}

/** `subject` is {id} or {text}. */
async function forgetDialog(subject, onChange) {
  async function forget() {
    const receipt = drawReceipt(await act("forget", subject), onChange);
    return () => onChange(null, h(".card.padded.receipt", h("h2", "Forgotten"), receipt));
  }
  const preview = await act("forgetting", subject);
  const only = (name) => {
    const onclick = () => (dialog.close(), forgetTextDialog(name, onChange));
    return h("button", { type: "button", onclick }, name);
  };
  const caution = h("p.quiet", "A name that also stands in other sentences stays there.");
  const instead = h(".row", "Or forget only, and everywhere:", preview.names.map(only));
  const dialog = ask(
    "Forget this for good?",
    forget,
    h("button.danger.primary", "Forget"),
    subject.id ? [caution, preview.names.length > 0 && instead] : h("pre", subject.text),
    drawReceipt(preview),
  );
}

function forgetTextDialog(text, onChange) {
  async function preview(values) {
    await forgetDialog({ text: values.text }, onChange);
    return () => {};
  }
  const field = { name: "text", value: text, required: true, minlength: 2, autocomplete: "off" };
  ask(
    "Forget a text",
    preview,
    h("button.primary", "Preview"),
    h("input", field, { "aria-label": "The text to forget" }),
    h("p.quiet", "Such as a name. It is found in any letter case, and also inside longer words."),
  );
}
