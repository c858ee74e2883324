// One message, as the history, the prompt and the chat show it; and a scrolling run of them.

import { badge, button, h } from "./dom.js";
import { count, pretty, when } from "./format.js";
import { markdown } from "./markdown.js";

/** `text` with each of `passages` marked where it occurs. */
function marked(text, passages) {
  const nodes = [];
  let end = 0;
  for (const passage of passages) {
    const start = text.indexOf(passage, end);
    if (start < 0) continue;
    nodes.push(text.slice(end, start), h("mark", passage));
    end = start + passage.length;
  }
  return [nodes, text.slice(end)];
}

export function said(line, recalled = []) {
  const isProse = line.role === "assistant" && !recalled.length;
  return [
    line.text && (isProse ? markdown(line.text) : h(line.role === "tool" ? "pre" : "p.text", marked(line.text, recalled))),
    line.calls.map((call) => h("pre.call", h("b", call.name), " ", pretty(call.arguments))),
    line.attachments.length && h("div.row", line.attachments.map((kind) => badge(kind))),
  ];
}

/** `whole` fetches a clipped message in full. */
export function message(line, options = {}) {
  const { recalled = [], masked = line.masked, folded, action, whole } = options;
  const showAll = async () => {
    const full = message(await whole(line.number), options);
    node.replaceWith(full);
    full.focus({ preventScroll: true });
  };
  const node = h(`article.message.${line.role}.${folded ? "folded" : ""}`, { "data-number": line.number, tabindex: -1 },
    h("header", h("b", line.role), h("span.muted", `#${line.number} · ${count(line.tokens)} tokens · `, when(line.created_at)),
      line.pinned && badge("pinned", "accent"), masked && badge("masked", "warn"),
      recalled.length && badge("recalled", "recall"), line.interrupted && badge("interrupted"), action?.(line)),
    said(line, recalled),
    line.clipped && whole && button("Show all of it", showAll, "quiet"));
  return node;
}

/** A button that puts earlier lines after itself, and keeps the reader's place. `load(before)` gives a page. */
export function earlier(page, load, draw) {
  let before = page.data[0]?.number;
  return page.has_more && button("Show earlier messages", async (node) => {
    const [more, holder] = [await load(before), node.parentElement];
    const fromEnd = holder.scrollHeight - holder.scrollTop;
    node.after(...more.data.flatMap(draw).flat().filter(Boolean));
    before = more.data[0]?.number;
    if (!more.has_more) node.remove();
    holder.scrollTop = holder.scrollHeight - fromEnd;
  }, "quiet.earlier");
}

export const toEnd = (holder) => holder.scrollTo(0, holder.scrollHeight);
