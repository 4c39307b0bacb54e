// Markdown, from the nodes that `markdown.py` makes.

const MARKDOWN_TAGS =
  /^(p|h[1-6]|ul|ol|li|blockquote|pre|code|em|strong|s|br|hr|table|thead|tbody|tr|th|td)$/;
const RECORD_ID = String.raw`\b(?:ep|batch|mem|memo|task)_[0-9a-f]{16}\b`;
const PAGE_OF_ID = { ep: "episode", batch: "episode", mem: "memory", memo: "memory", task: "task" };

/**
 * Ids, and the names of `files` (as `fileCard` takes them), become links.
 * `mark(n, text)` draws the nth of the ranges that `render` was given.
 */
function markdown(nodes, { files = [], mark = (_, text) => text } = {}) {
  const named = filesByName(files);
  const linked = linker(named);
  function draw(node, isInLink) {
    if (typeof node === "string") return isInLink ? node : linked(node);
    if (node.tag === "mark") return mark(node.mark, node.children.join(""));
    const target = node.tag === "a" && linkTarget(node.href, named);
    const children = node.children.map((child) => draw(child, isInLink || Boolean(target)));
    if (target) return h("a", target, children);
    if (!MARKDOWN_TAGS.test(node.tag)) return children;
    // The page has its own first and second headings.
    const tag = node.tag.replace(/^h(\d)$/, (_, level) => `h${Math.min(+level + 2, 6)}`);
    const element = h(tag, { start: node.start, style: { textAlign: node.align ?? "" } }, children);
    return tag === "table" ? h(".scrolls", { tabindex: 0 }, element) : element;
  }
  return h(
    ".markdown",
    nodes.map((node) => draw(node, false)),
  );
}

/** By path, and by the last part of the path where only one file has that. */
function filesByName(files) {
  const byPath = new Map(files.map((file) => [file.path, file]));
  const byLastPart = Map.groupBy(byPath.values(), (file) => baseName(file.path));
  const unique = [...byLastPart].filter(([name, some]) => some.length === 1 && name.includes("."));
  return new Map([...unique.map(([name, [file]]) => [name, file]), ...byPath]);
}

/** Only the web, mail and delivered files can be linked to. */
function linkTarget(href, named) {
  if (/^(https?:\/\/|mailto:)/i.test(href)) {
    return { href, title: href, target: "_blank", rel: "noopener noreferrer" };
  }
  const path = href.replace(/^\.\//, "").replace(/(%[0-9a-f]{2})+/gi, decodedOrKept);
  return named.has(path) && { href: fileAddress(named.get(path)) };
}

function decodedOrKept(text) {
  try {
    return decodeURIComponent(text);
  } catch {
    return text;
  }
}

/** Gives a function that turns text into text and links. */
function linker(named) {
  const escaped = (name) => name.replace(/[\\^$.*+?()[\]{}|/]/g, "\\$&");
  const names = [...named.keys()].sort((a, b) => b.length - a.length).map(escaped);
  const edge = String.raw`[\p{L}\p{N}_/\-]`;
  const file = `|(?<!${edge}|\\.)(?:${names.join("|")})(?!\\.?${edge})`;
  const pattern = new RegExp(`(${RECORD_ID}${names.length ? file : ""})`, "u");
  const linkTo = (name) =>
    named.has(name)
      ? h("a", { href: fileAddress(named.get(name)) }, name)
      : link(PAGE_OF_ID[name.split("_")[0]], name, name);
  return (text) => text.split(pattern).map((part, place) => (place % 2 ? linkTo(part) : part));
}

/** Plain text in which ids lead to what they name. */
const withLinks = linker(new Map());
