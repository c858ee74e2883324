// The users who have facts, and one user's facts.

import { at, get, link, post, put, remove } from "./api.js";
import { ask, badge, button, empty, field, h, heading, paged, searchBox, table } from "./dom.js";
import { count, ownerName, when } from "./format.js";

const factField = (text) => field("Fact", h("textarea", { name: "text", rows: 3, required: true, maxlength: 2000 }, text));

async function facts({ params: { user, owner }, me, redraw }) {
  const path = at`/users/${user}/facts`;
  const confirmed = async (question) => await ask(question) && redraw();
  const correct = (row) => confirmed({
    title: "Correct this fact", body: factField(row.text), verb: "Save", action: (body) => put(`${path}/${row.id}`, { owner }, body),
  });
  const drop = (row) => confirmed({
    title: "Delete this fact?", body: h("p.text", row.text), verb: "Delete", danger: true, action: () => remove(`${path}/${row.id}`, { owner }),
  });
  const add = () => confirmed({
    title: "Add a fact",
    body: [factField(), field("Namespace", h("input", { name: "namespace", value: "default", required: true }))],
    verb: "Add",
    action: (body) => post(path, { owner }, body),
  });
  const erase = async () => await ask({
    title: "Erase this user?",
    body: h("p", `All the facts and conversations of “${user}” go for good.`),
    verb: "Erase",
    danger: true,
    action: () => remove(at`/users/${user}`, { owner }),
  }) && (location.hash = link("users"));
  const source = ({ source }) => source?.conversation
    ? h("a", { href: link("conversations", { id: source.conversation, owner, at: source.message }) }, `${source.conversation} #${source.message}`)
    : h("span.muted", source ? "A conversation with no id" : "Added directly");
  const columns = [
    ["Fact", (row) => h("p.text", row.text), "main"],
    ["Namespace", (row) => badge(row.namespace), "minor"],
    ["From", source, "minor"],
    ["Updated", (row) => when(row.updated_at), "number.minor"],
    me.write && ["", (row) => [button("Correct", () => correct(row), "quiet"), button("Delete", () => drop(row), "quiet")], "number"],
  ].filter(Boolean);
  const list = h("div");
  const search = (q) => paged(list, (offset) => get(path, { owner, q, offset, limit: 50 }),
    (rows) => rows.length ? table(columns, rows) : empty(q ? "Nothing matches" : "No facts are kept of this user"));
  return [
    h("a.back", { href: link("users") }, "← Facts"),
    heading(user, owner && ownerName(owner), searchBox("Search facts", "", search),
      me.write && [me.facts && button("Add a fact", add), button("Erase user", erase, "risky")]),
    await search(),
  ];
}

export async function users(context) {
  if (context.params.user) return facts(context);
  const { me } = context;
  const columns = [
    ["User", (row) => h("a.name", { href: link("users", { user: row.id, owner: me.admin && row.owner }) }, row.id), "main"],
    me.admin && ["Owner", (row) => ownerName(row.owner)],
    ["Facts", (row) => count(row.facts), "number"],
  ].filter(Boolean);
  const none = () => empty(me.facts ? "No facts yet" : "Facts are off",
    h("p", !me.facts && ["Set ", h("code", "facts: true"), ", and start Foldline again. "],
      "Requests that send ", h("code", "X-User-Id"), " teach Foldline what that user says about themselves."));
  const list = h("div");
  const search = (q) => paged(list, (offset) => get(at`/users`, { q, offset, limit: 50 }),
    (rows) => rows.length ? table(columns, rows) : q ? empty("No such user") : none());
  return [heading("Facts", "What is remembered of each user, across conversations.", searchBox("Find a user", "", search)), await search()];
}
