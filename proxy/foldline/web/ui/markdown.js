// The Markdown that models write, as nodes. Raw HTML stays text, and an image is a link: nothing is fetched.

import { h } from "./dom.js";

const INLINE = new RegExp([
  /\\(?<escaped>[^\w\s])/,
  /(?<ticks>`{1,3})(?<code>[^`].{0,2000}?)\k<ticks>/,
  /(?<image>!)?\[(?<label>[^\]\n]{0,500})\]\((?<url>(?:[^\s()]|\([^\s()]{0,200}\)){1,2000})(?: "[^"]{0,200}")?\)/,
  /\*\*(?<strong>\S.{0,1000}?)\*\*(?!\*)/,
  /~~(?<del>\S.{0,1000}?)~~/,
  /(?<![\w*])(?<mark>[*_])(?<em>[^\s*_](?:.{0,1000}?\S)??)\k<mark>(?!\w)/,
  /<(?<angled>https?:[^\s<>]{1,2000})>/,
  /(?<bare>https?:\/\/[^\s<>]{0,2000}[^\s<>.,;:!?)"'])/,
].map((part) => part.source).join("|"), "g");
const FENCE = /^ {0,3}(`{3,}|~{3,})/;
const HEADING = /^(#{1,6}) +(.*)/;
const RULE = /^ {0,3}(?:-{3,}|\*{3,}|_{3,}) *$/;
const ITEM = /^( {0,12})([-*+]|\d{1,9}[.)]) +(.*)/;
const DIVIDER = /^(?=.*\|)(?=.*-)[-:| ]+$/;
const DEEPEST = 8;

function linked(url, label) {
  return /^(https?:|mailto:)/i.test(url) ? h("a", { href: url, target: "_blank", rel: "noopener noreferrer" }, label) : label;
}

function inline(text, depth = 0) {
  if (depth > DEEPEST) return [text];
  const nodes = [];
  let end = 0;
  for (const found of text.matchAll(INLINE)) {
    const { escaped, code, image, label, url, angled, bare = angled } = found.groups;
    const style = ["strong", "del", "em"].find((name) => found.groups[name]);
    nodes.push(text.slice(end, found.index));
    if (url) nodes.push(linked(url, image ? `[image: ${label || url}]` : inline(label || url, depth + 1)));
    else if (style) nodes.push(h(style, inline(found.groups[style], depth + 1)));
    else nodes.push(escaped ?? (code ? h("code", code) : linked(bare, bare)));
    end = found.index + found[0].length;
  }
  return [nodes, text.slice(end)];
}

function blocks(lines, depth) {
  if (depth > DEEPEST) return h("p", lines.join("\n"));
  const nodes = [];
  let at = 0;
  const takeWhile = (holds) => {
    const start = at;
    while (at < lines.length && holds(lines[at])) at += 1;
    return lines.slice(start, at);
  };
  const isTable = () => lines[at].includes("|") && DIVIDER.test(lines[at + 1] ?? "");
  const cells = (line) => line.trim().replace(/^\||\|$/g, "").split(/(?<!\\)\|/).map((cell) => cell.trim().replaceAll("\\|", "|"));
  const side = (dashes = "") => dashes.endsWith(":") ? (dashes.startsWith(":") ? "middle" : "right") : "";
  const row = (tag, divider) => (line) => h("tr", cells(line).map((cell, index) => h(`${tag}.${side(divider[index])}`, inline(cell))));

  function list([, indent, marker]) {
    const isNumbered = marker.length > 1;
    const items = [];
    for (let item; (item = ITEM.exec(lines[at] ?? "")) && item[2].length > 1 === isNumbered; ) {
      at += 1;
      const rest = takeWhile((line) => !line.trim() || line.search(/\S/) > indent.length);
      const margin = item[0].length - item[3].length;
      const inner = rest.map((line) => line.slice(Math.min(margin, Math.max(line.search(/\S/), 0))));
      items.push(h("li", blocks([item[3], ...inner], depth + 1)));
    }
    return isNumbered ? h("ol", { start: parseInt(marker) }, items) : h("ul", items);
  }

  while (at < lines.length) {
    const line = lines[at];
    let found;
    if (!line.trim()) {
      at += 1;
    } else if ((found = FENCE.exec(line))) {
      at += 1;
      nodes.push(h("pre", h("code", takeWhile((each) => !each.trim().startsWith(found[1])).join("\n"))));
      at += 1;
    } else if (RULE.test(line) || (found = HEADING.exec(line))) {
      nodes.push(found ? h(`h${Math.min(found[1].length + 2, 6)}`, inline(found[2])) : h("hr"));
      at += 1;
    } else if (line.startsWith(">")) {
      const quoted = takeWhile((each) => each.startsWith(">")).map((each) => each.replace(/^> ?/, ""));
      nodes.push(h("blockquote", blocks(quoted, depth + 1)));
    } else if ((found = ITEM.exec(line))) {
      nodes.push(list(found));
    } else if (isTable()) {
      const divider = cells(lines[at + 1]);
      at += 2;
      const body = takeWhile((each) => each.includes("|")).map(row("td", divider));
      nodes.push(h("div.wide", h("table", h("thead", row("th", divider)(line)), h("tbody", body))));
    } else {
      at += 1;
      const rest = takeWhile((each) => each.trim() && !isTable() && ![FENCE, HEADING, RULE, ITEM, /^>/].some((it) => it.test(each)));
      nodes.push(h("p", inline([line, ...rest].join("\n"))));
    }
  }
  return nodes;
}

export const markdown = (text) => h("div.markdown", blocks(text.split(/\r?\n/), 0));
