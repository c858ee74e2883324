import { at, get, link, remember } from "./api.js";
import { empty, h, heading, paged, searchBox, table } from "./dom.js";
import { count, ownerName, when } from "./format.js";

function firstSteps(me) {
  const url = new URL("v1/chat/completions", location.href);
  const body = '{"model": "MODEL", "messages": [{"role": "user", "content": "Hello"}]}';
  return empty("No conversations yet",
    h("p", "Send a request with an ", h("code", "X-Conversation-Id"), " header, or ", h("a", { href: link("chat") }, "start a chat"), "."),
    h("pre", `curl ${url} \\\n  -H "Authorization: Bearer $KEY" -H 'X-Conversation-Id: hello' \\\n  -d '${body}'`),
    !me.admin && h("p.muted", "Only this key's conversations show here. If you expected more, check the key."));
}

export async function conversations({ params, me }) {
  const name = (row) => [
    h("a.name", { href: link("conversations", { id: row.id, owner: me.admin && row.owner }) }, row.id),
    h("div.muted.line", row.title),
  ];
  const columns = [
    ["Conversation", name, "main"],
    me.admin && ["Owner", (row) => ownerName(row.owner), "minor"],
    ["User", (row) => row.user, "minor"],
    ["Model", (row) => row.model, "minor"],
    ["Messages", (row) => count(row.messages), "number.minor"],
    ["Tokens", (row) => count(row.tokens), "number"],
    ["Updated", (row) => when(row.updated_at), "number"],
  ].filter(Boolean);
  const list = h("div");
  function search(q) {
    const none = () => q ? empty("Nothing matches", h("p", "Try part of an id, a user, a model or a first message. A conversation is listed once its first turn has been answered.")) : firstSteps(me);
    return paged(list, (offset) => get(at`/conversations`, { q, offset, limit: 50 }), (rows) => rows.length ? table(columns, rows) : none());
  }
  const onSearch = (q) => {
    remember("conversations", { q });
    return search(q);
  };
  return [
    heading("Conversations", "Each is kept whole, whatever its prompts leave out.", searchBox("Search conversations", params.q, onSearch)),
    await search(params.q),
  ];
}
