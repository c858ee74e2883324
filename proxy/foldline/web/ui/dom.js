// Builds the page from nodes. Nothing here parses markup, so whatever a user wrote stays text.

function filled(node, attributes, children) {
  for (const [name, value] of Object.entries(attributes ?? {})) {
    if (name.startsWith("on")) node.addEventListener(name.slice(2), value);
    else if (value !== false && value != null) node.setAttribute(name, value === true ? "" : value);
  }
  return fill(node, children);
}

/** Replaces a node's children, leaving out those that are false, null or empty. */
export function fill(node, ...children) {
  node.replaceChildren(...children.flat(9).filter(Boolean));
  return node;
}

/** `tag` may carry classes, as in "p.muted". The attributes may be left out. */
export function h(tag, attributes, ...children) {
  const [name, ...classes] = tag.split(".");
  const isMap = attributes?.constructor === Object;
  const node = filled(document.createElement(name), isMap ? attributes : {}, isMap ? children : [attributes, children]);
  node.classList.add(...classes.filter(Boolean));
  return node;
}

export const svg = (name, attributes, ...children) =>
  filled(document.createElementNS("http://www.w3.org/2000/svg", name), attributes, children);

export function toast(text, kind = "") {
  const node = h(`div.toast.${kind}`, text);
  document.getElementById("toasts").append(node);
  setTimeout(() => node.remove(), kind ? 8000 : 3000);
}

export function report(error) {
  if (error.name !== "AbortError") toast(error.message, "bad");
}

/** It ignores clicks while its action runs, and reports what goes wrong. */
export function button(label, action, kind = "", attributes = {}) {
  const node = h(`button.${kind}`, { type: "button", ...attributes }, label);
  node.addEventListener("click", async () => {
    if (node.ariaBusy) return;
    node.ariaBusy = "true";
    try {
      await action(node);
    } catch (error) {
      report(error);
    }
    node.ariaBusy = null;
  });
  return node;
}

/** A modal form. It stays open, with the error, if `action` fails. Resolves to whether it was carried out. */
export function ask({ title, body, verb, danger, action, cancel = "Cancel" }) {
  const problem = h("p.problem", { role: "alert" });
  const submit = h(`button.${danger ? "danger" : "primary"}`, verb);
  const form = h("form", h("h2", title), body, problem,
    h("div.row.end", cancel && button(cancel, () => dialog.close()), submit));
  const dialog = h("dialog", { "aria-label": title }, form);
  form.addEventListener("submit", async (event) => {
    event.preventDefault();
    submit.disabled = true;
    try {
      await action?.(Object.fromEntries(new FormData(form)));
      dialog.close("done");
    } catch (error) {
      problem.textContent = error.message;
    }
    submit.disabled = false;
  });
  document.body.append(dialog);
  dialog.showModal();
  return new Promise((resolve) => dialog.addEventListener("close", () => {
    dialog.remove();
    resolve(dialog.returnValue === "done");
  }));
}

export const field = (label, control, hint) => h("label.field", h("span", label), control, hint && h("small", hint));
export const badge = (text, kind = "") => h(`span.badge.${kind}`, text);
export const empty = (title, ...advice) => h("div.empty", h("h2", title), advice);
export const stat = (label, value, note) => h("div.stat", h("span", label), h("strong", value), note && h("small", note));
export const heading = (title, about, ...actions) =>
  h("header.heading", h("div", h("h1", { tabindex: -1 }, title), about && h("p.muted", about)), h("div.row", actions));

export function select(options, chosen, attributes) {
  return h("select", attributes, options.map(([value, label]) => h("option", { value, selected: value === chosen }, label)));
}

/** A column is [title, cell, classes]. Those of class "minor" are left out on a narrow screen. */
export function table(columns, rows) {
  const cells = (row) => columns.map(([, cell, kind = ""]) => h(`td.${kind}`, cell(row)));
  return h("div.card.flush", h("table",
    h("thead", h("tr", columns.map(([title, , kind = ""]) => h(`th.${kind}`, { scope: "col" }, title)))),
    h("tbody", rows.map((row) => h("tr", cells(row))))));
}

/** Shows `draw(rows)` for the pages of `load(offset)` so far, with a button for the next. */
export async function paged(holder, load, draw) {
  const rows = [];
  const turn = (holder.turn = {});
  async function more() {
    const page = await load(rows.length);
    if (holder.turn !== turn) return; // A later search has taken its place.
    rows.push(...page.data);
    fill(holder, draw(rows), page.has_more && h("div.row.centre", button("Show more", more)));
  }
  await more();
  return holder;
}

export function searchBox(label, value, onSearch) {
  let timer;
  const oninput = ({ target }) => {
    clearTimeout(timer);
    timer = setTimeout(() => onSearch(target.value.trim()).catch(report), 180);
  };
  return h("input.search", { type: "search", placeholder: label, "aria-label": label, value, oninput });
}

export function download(name, blob) {
  const href = URL.createObjectURL(blob);
  h("a", { href, download: name }).click();
  setTimeout(() => URL.revokeObjectURL(href), 10_000);
}
