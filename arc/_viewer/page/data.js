// Where data comes from: the server or, in a page written by --html, the page itself.

const SNAPSHOT = JSON.parse(document.getElementById("snapshot").textContent);
const TOKEN = new URLSearchParams(location.search).get("token");

/** A saved page has each under "name/id", or under "name" if there is only one. */
async function read(name, query = {}) {
  if (!SNAPSHOT) return (await request(`${name}?${new URLSearchParams(query)}`)).json();
  if (!isAtHand(name, query.id)) throw new Error("That is not part of this page.");
  return SNAPSHOT[`${name}/${query.id}`] ?? SNAPSHOT[name];
}

async function readFilePage({ id, path, sha256 }, view, page) {
  if (!SNAPSHOT) return read("file", { id, path, sha256, view, page });
  const { about, pages } = await read("file", { id: `${sha256}/${path}` });
  return { ...about, ...pages[Math.min(page, pages.length) - 1] };
}

async function fileContent({ id, path, sha256 }) {
  const query = new URLSearchParams({ id, path, sha256 });
  if (!SNAPSHOT) return (await request(`download?${query}`)).blob();
  const { content } = await read("file", { id: `${sha256}/${path}` });
  return Uint8Array.from(atob(content.data), (character) => character.charCodeAt(0));
}

async function act(name, body = {}) {
  return (await request(name, { method: "POST", body: JSON.stringify(body) })).json();
}

async function request(path, options) {
  const headers = { Authorization: `Bearer ${TOKEN}` };
  const response = await fetch(`/api/${path}`, { ...options, headers }).catch(() => {
    throw new Error("arc view has stopped. Start it again, and open the address that it prints.");
  });
  if (response.ok) return response;
  const isJson = response.headers.get("Content-Type")?.includes("json");
  throw new Error(isJson ? (await response.json()).error : await response.text());
}

function isAtHand(page, id) {
  if (!SNAPSHOT) return page !== "task" || (Boolean(id) && !id.startsWith("ingest_"));
  if (page === "task" && id) return id === SNAPSHOT.task.task.id;
  return `${page}/${id}` in SNAPSHOT || page in SNAPSHOT;
}

function address(page, id, settings = {}) {
  const query = String(new URLSearchParams(settings));
  return `#${page}${id ? `/${encodeURIComponent(id)}` : ""}${query && `?${query}`}`;
}

function link(page, id, ...children) {
  const label = children.length ? children : h("code", id);
  return isAtHand(page, id) ? h("a", { href: address(page, id) }, label) : h("span", label);
}
