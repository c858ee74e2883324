// The frame around every page, and the routing between them. A page is an async function that gives its nodes.

import { at, get, link, session } from "./api.js";
import { approvals } from "./approvals.js";
import { chat } from "./chat.js";
import { conversation } from "./conversation.js";
import { conversations } from "./conversations.js";
import { button, empty, fill, h, svg } from "./dom.js";
import { ownerName } from "./format.js";
import { keys } from "./keys.js";
import { signIn } from "./signin.js";
import { spend } from "./spend.js";
import { tasks } from "./tasks.js";
import { users } from "./users.js";

const PAGES = {
  conversations: ["Conversations", "M3 5h14M3 10h14M3 15h9", (it) => (it.params.id ? conversation : conversations)(it)],
  chat: ["Chat", "M3.5 4h13v9.5H9L5.5 17v-3.5h-2z", chat],
  spend: ["Spend", "M4 17v-6M10 17V3M16 17V8", spend],
  approvals: ["Approvals", "M10 2.5l6.5 2.5v5c0 3.5-2.5 6-6.5 7.5C6 16 3.5 13.5 3.5 10V5zM7 10l2 2 4-4", approvals],
  tasks: ["Tasks", "M3 3.5h5.5v13H3zM11.5 3.5H17v8h-5.5z", tasks],
  users: ["Facts", "M10 3a3 3 0 100 6 3 3 0 000-6zM3.5 17c1-6 12-6 13 0", users],
  keys: ["Keys", "M6.5 10a3.5 3.5 0 100 7 3.5 3.5 0 000-7zM9 11l8-8M14 6l2.5 2.5", keys],
};
const THEMES = ["auto", "light", "dark"];
const POLL_MS = 10_000;
const root = document.getElementById("root");
let main, leaving;

function setTheme(theme) {
  localStorage.setItem("theme", (document.documentElement.dataset.theme = theme));
  return `Theme: ${theme}`;
}

function frame() {
  const { me } = session;
  const tab = ([name, [label, path]]) => h("a", { href: link(name), "data-page": name },
    svg("svg", { viewBox: "0 0 20 20", "aria-hidden": "true" }, svg("path", { d: path })), label, h("b.count"));
  const isOffered = ([name]) => me.limited ? name === "approvals" : name !== "keys" || me.admin;
  const nextTheme = (node) => {
    node.textContent = setTheme(THEMES[(THEMES.indexOf(document.documentElement.dataset.theme) + 1) % THEMES.length]);
  };
  const signOut = () => {
    session.key = session.me = null;
    return route();
  };
  main = h("main");
  fill(root, h("div.frame",
    button("Skip to the page", () => main.querySelector("h1")?.focus(), "skip"),
    h("aside",
      h("a.brand", { href: link("conversations") }, h("img", { src: "ui/icon.svg", alt: "" }), "Foldline"),
      h("nav", { "aria-label": "Pages" }, Object.entries(PAGES).filter(isOffered).map(tab)),
      h("footer", h("span.muted", { title: me.owner }, `Signed in as ${ownerName(me.owner)}`),
        button(`Theme: ${document.documentElement.dataset.theme}`, nextTheme, "quiet"), button("Sign out", signOut, "quiet"))),
    main));
  countPending();
}

async function countPending() {
  if (!session.me?.approve || document.hidden) return;
  const page = await get(at`/approvals`, { status: "pending", limit: 9 }).catch(() => null);
  const node = root.querySelector('[data-page="approvals"] .count');
  if (page && node) node.textContent = page.has_more ? "9+" : page.data.length || "";
}

async function route(isNew = true) {
  leaving?.abort();
  if (isNew) document.querySelectorAll("dialog").forEach((dialog) => dialog.close()); // Each speaks of the page left.
  const { signal } = (leaving = new AbortController());
  if (location.hash.startsWith("#key=")) {
    [session.key, session.me] = [decodeURIComponent(location.hash.slice(5)), null];
    history.replaceState(null, "", link("conversations"));
  }
  if (!session.me) {
    try {
      if (session.key === null) return fill(root, signIn(route)).querySelector("input").focus();
      session.me = await get(at`/me`);
      if (session.me.limited && !session.me.approve) {
        session.me = null;
        return fill(root, signIn(route, "That key is limited to some tools. Use one that is not."));
      }
    } catch (error) {
      return fill(root, signIn(route, error.status === 401 ? "That key is not known here." : error.message));
    }
    frame();
  }
  const [, asked, search] = location.hash.match(/^#\/(\w+)\??(.*)/) ?? [];
  const name = session.me.limited ? "approvals" : Object.hasOwn(PAGES, asked) ? asked : "conversations";
  const [label, , page] = PAGES[name];
  document.title = `${label} · Foldline`;
  root.querySelector('[data-page="chat"]').href = sessionStorage.getItem("chat") ?? link("chat");
  for (const tab of root.querySelectorAll("nav a")) tab.ariaCurrent = tab.dataset.page === name ? "page" : null;
  root.querySelector("nav [aria-current]")?.scrollIntoView({ inline: "nearest", block: "nearest" });
  main.ariaBusy = "true";
  const shown = [];
  let nodes;
  try {
    const params = Object.fromEntries(new URLSearchParams(search));
    const redraw = () => Promise.all([signal.aborted || route(false), countPending()]);
    nodes = await page({ params, signal, redraw, me: session.me, onShown: (action) => shown.push(action) });
  } catch (error) {
    nodes = empty("This page could not be shown", h("p", { role: "alert" }, error.message), button("Try again", route));
  }
  if (signal.aborted) return;
  fill(main, nodes).ariaBusy = null;
  if (isNew) scrollTo(0, 0);
  if (isNew || document.activeElement === document.body) main.querySelector("h1")?.focus({ preventScroll: true });
  shown.forEach((action) => action());
}

setTheme(localStorage.getItem("theme") ?? "auto");
addEventListener("hashchange", route);
addEventListener("refused", () => get(at`/me`).catch((error) => { // By the upstream, or because the key was revoked?
  if (error.status !== 401) return;
  session.me = null;
  route();
}));
addEventListener("keydown", (event) => {
  const search = event.key === "/" && !event.target.matches("input, textarea, select") && root.querySelector(".search");
  if (!search) return;
  event.preventDefault();
  search.focus();
});
setInterval(countPending, POLL_MS);
route();
