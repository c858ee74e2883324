// The prompt that the model gets, part by part.

import { badge, button, h } from "./dom.js";
import { count, plural } from "./format.js";
import { earlier, message } from "./lines.js";

function part(kind, title, text, action) {
  return text && h(`article.message.part.${kind}`, h("header", h("b", title), action), h("p.text", text));
}

/** `load(before)` gives an earlier outline, and `show(number)` goes to a message in the history. */
export function promptParts(outline, { load, show, correct }) {
  const passage = ({ number, text }) => h("p.text", button(`#${number}`, () => show(number), "quiet"), " ", h("mark", text));
  const additions = () => [
    part("added", "Added by facts and providers, for the last turn", outline.added),
    outline.recalled.length && h("article.message.part.recall",
      h("header", h("b", "Recalled for the last turn"), badge(plural(outline.recalled.length, "passage"), "recall")),
      outline.recalled.map(passage)),
  ];
  const draw = (line) => [line.number === outline.request && additions(), message(line)].flat();
  const page = ({ lines, has_more }) => ({ data: lines, has_more });
  return [
    outline.instructions.map((text) => part("system", "Instructions", text)),
    part("summary", "Handed over", outline.briefing),
    part("system", "Kept from the app's opening turn", outline.standing),
    outline.pinned.map((line) => message(line)),
    part("summary", `Summary of messages 1 to ${count(outline.summarised)}`, outline.summary, correct && button("Correct", correct, "quiet")),
    part("summary", "Excerpts, standing in for a summary", outline.excerpts),
    part("summary", "Names from earlier tool calls", outline.names),
    outline.request && outline.request <= outline.folded && additions(),
    earlier(page(outline), async (before) => page(await load(before)), draw),
    outline.lines.map(draw),
  ];
}
