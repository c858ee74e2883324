// A client that sends only the new turn. The history is Foldline's, so a reload loses nothing.

import { at, get, link, remember, remove, send } from "./api.js";
import { ask, badge, button, empty, field, fill, h, heading, select } from "./dom.js";
import { count, ownerName } from "./format.js";
import { earlier, said, toEnd } from "./lines.js";

const SETTLE_MS = 400; // A reply that was cut short is stored just after its request ends.
const settled = () => new Promise((resolve) => setTimeout(resolve, SETTLE_MS));
const stored = (name) => sessionStorage.getItem(name) ?? "";
const asHeader = (text) => String.fromCharCode(...new TextEncoder().encode(text)); // A header holds bytes.
const plain = (role, text) => ({ role, text, calls: [], attachments: [] });
const bubble = (line) => h(`div.bubble.${line.role}`, said(line), line.interrupted && badge("stopped"));

/** The JSON of each event in a stream. */
async function* events(response) {
  const reader = response.body.pipeThrough(new TextDecoderStream()).getReader();
  for (let rest = "", read; !(read = await reader.read()).done; ) {
    const lines = (rest + read.value).split(/\r\n|\n|\r/);
    rest = lines.pop();
    yield* lines.filter((line) => /^data: ?\{/.test(line)).map((line) => JSON.parse(line.slice(5)));
  }
}

/** Streams a reply into `node`, drawing at most once a frame. */
async function relay(response, node, log) {
  const reply = plain("assistant", "");
  let frame, isCutOff;
  const draw = () => {
    const follows = log.scrollHeight - log.scrollTop - log.clientHeight < 80;
    frame = null;
    fill(node, said(reply));
    if (follows) toEnd(log);
  };
  for await (const event of events(response)) {
    if (event.error) throw new Error(event.error.message ?? "The reply broke off.");
    const text = event.choices?.[0]?.delta?.content;
    if (typeof text === "string") reply.text += text;
    isCutOff ||= event.choices?.[0]?.finish_reason === "length";
    frame ??= requestAnimationFrame(draw);
  }
  return isCutOff;
}

async function askForKey() {
  const hint = "The admin key never goes upstream. Unless Foldline holds the provider's key, give one here. It stays in this tab.";
  return ask({
    title: "Provider key",
    body: field("Key", h("input", { name: "key", type: "password", autocomplete: "off", pattern: "[ -~]*", value: stored("upstream key") }), hint),
    verb: "Save",
    action: ({ key }) => sessionStorage.setItem("upstream key", key.trim()),
  });
}

export async function chat({ params, me, signal, redraw, onShown }) {
  if (!me.write) return [heading("Chat"), empty("This key may only read", h("p", "Sign in with another to chat."))];
  const [id, owner] = [params.id ?? `chat-${Date.now().toString(36)}`, params.owner ?? (me.admin ? "admin" : null)];
  const admins = () => me.admin ? { "X-Foldline-Owner": encodeURIComponent(owner), "X-Foldline-Upstream-Key": stored("upstream key") } : {};
  const [path, draftName] = [at`/conversations/${id}`, `draft ${params.id ?? ""}`];
  const load = (before) => get(`${path}/transcript`, { owner, before, chars: 200_000 });
  const listed = async (q) => me.lists ? (await get(at`/conversations`, { q, owner: q && owner, limit: 50 })).data : [];
  if (stored("sending")) await settled();
  const [recent, same] = await Promise.all([listed(), params.id ? listed(id) : []]);
  let row = [...same, ...recent].find((it) => it.id === id && (!owner || it.owner === owner));
  if (!row && params.id && (!me.lists || same.length === 50)) row = await get(path, { owner });
  const page = row ? await load() : { data: [] };
  const unanswered = page.data.findLast((line) => line.role === "user")?.text === stored("sending") ? "" : stored("sending");
  sessionStorage.removeItem("sending");

  const models = h("datalist", { id: "models" });
  const model = h("input", { list: "models", placeholder: "Model", "aria-label": "Model", required: true, form: "composer",
    value: row?.model || localStorage.getItem("model"), oninput: () => localStorage.setItem("model", model.value) });
  const user = h("input.user", { placeholder: "User, if any", "aria-label": "User", value: row?.user, disabled: !!row?.user });
  sessionStorage.setItem("chat", row ? location.hash : link("chat"));
  send(at`/models`, { headers: admins(), signal }).then((response) => response.json()).then(({ data }) => {
    fill(models, data.map((value) => h("option", { value })));
    if (!model.value && data.length) model.value = data[0];
  }, () => {}); // A name can be typed all the same.

  const log = h("div.scroll.log", { tabindex: 0, role: "log", "aria-label": "Messages" });
  const show = (shown) => toEnd(fill(log, earlier(shown, load, bubble), shown.data.map(bubble),
    !shown.data.length && empty("Say something", h("p", "Only your new message is sent. Foldline keeps the rest, and fits it to the budget."))));
  const [problem, status] = [h("p.problem", { role: "alert" }), h("small")];
  const input = h("textarea", { rows: 1, placeholder: "Message", "aria-label": "Message", required: true,
    oninput: () => sessionStorage.setItem(draftName, input.value),
    onkeydown: (event) => {
      if (event.key !== "Enter" || event.shiftKey || event.isComposing) return;
      event.preventDefault();
      form.requestSubmit();
    } }, stored(draftName) || unanswered);
  let stopping;
  const [submit, stop] = [h("button.primary", "Send"), button("Stop", () => stopping?.abort(), "", { hidden: true })];
  const inspect = h("a", { href: link("conversations", { id, owner }), hidden: !row }, "See the prompt");

  async function take(text) {
    const [mine, reply] = [bubble(plain("user", text)), h("div.bubble.assistant", { "aria-busy": "true" })];
    log.querySelector(".empty")?.remove();
    log.append(mine, reply);
    toEnd(log);
    const headers = { ...admins(), "X-Conversation-Id": asHeader(id), "X-Foldline-History": "new" };
    if (user.value.trim()) headers["X-User-Id"] = asHeader(user.value.trim());
    const body = { model: model.value.trim(), stream: true, messages: [{ role: "user", content: text }] };
    try {
      const response = await send("v1/chat/completions", { method: "POST", body, headers, signal: AbortSignal.any([signal, stopping.signal]) });
      const [prompt, history] = ["Prompt", "History"].map((name) => count(response.headers.get(`X-Foldline-${name}-Tokens`)));
      status.textContent = `${prompt} tokens sent, of ${history} in the history`;
      if (await relay(response, reply, log)) status.textContent += ". The reply was cut off at its limit.";
    } catch (error) {
      const isKept = error.name === "AbortError" && reply.textContent;
      const advice = error.status === 401 && me.admin ? " Give a key under “Provider key”." : "";
      if (error.name !== "AbortError") problem.textContent = error.message + advice;
      if (!isKept) {
        [mine, reply].forEach((node) => node.remove());
        input.value = [text, input.value].filter(Boolean).join("\n\n");
        sessionStorage.setItem(draftName, input.value);
        return;
      }
      await settled();
    }
    if (signal.aborted) return;
    if (row) return show(await load());
    sessionStorage.setItem(`draft ${id}`, input.value);
    sessionStorage.setItem("status", status.textContent);
    [draftName, "sending"].forEach((name) => sessionStorage.removeItem(name));
    await redraw();
  }

  const form = h("form.composer", { id: "composer" }, input, submit, stop);
  form.addEventListener("submit", async (event) => {
    event.preventDefault();
    const text = input.value.trim();
    if (stopping || !text) return;
    [stopping, input.value, problem.textContent, submit.hidden, stop.hidden] = [new AbortController(), "", "", true, false];
    sessionStorage.removeItem(draftName);
    sessionStorage.setItem("sending", text);
    remember("chat", { id, owner });
    await take(text).catch((error) => { problem.textContent = error.message; });
    // A page that is being unloaded fails its request too, and runs no more timers.
    setTimeout(() => stopping || sessionStorage.removeItem("sending"), SETTLE_MS);
    [stopping, submit.hidden, stop.hidden] = [null, false, true];
    input.focus();
  });

  const startNew = () => location.hash === link("chat") ? redraw() : (location.hash = link("chat"));
  const reset = async () => await ask({
    title: "Reset this conversation?",
    body: h("p", `The history of “${id}” is deleted for good, and the next message starts afresh.`),
    verb: "Reset",
    danger: true,
    action: () => remove(path, { owner }),
  }) && redraw();
  const place = (it) => link("chat", { id: it.id, owner: me.admin && it.owner });
  const label = (it) => [it.id, it.title.slice(0, 40), me.admin && it.owner !== "admin" && ownerName(it.owner)].filter(Boolean).join(" · ");
  const choices = new Map([row, ...recent].filter((it) => it?.api === "chat").map((it) => [place(it), label(it)]));
  const picker = select([[link("chat"), "New conversation"], ...choices], row && place(row),
    { "aria-label": "Conversation", onchange: ({ target }) => { location.hash = target.value; } });
  onShown(() => {
    show(page);
    status.textContent = stored("status");
    sessionStorage.removeItem("status");
    input.focus();
  });
  return h("div.chat",
    heading("Chat", null, picker, model, models, user, me.admin && button("Provider key", async () => await askForKey() && redraw()),
      row && [button("New", startNew), button("Reset", reset, "risky")]),
    h("section.card.pane", log, h("footer", problem, form, h("div.row.apart", status, inspect))));
}
