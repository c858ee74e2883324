import { session } from "./api.js";
import { field, h } from "./dom.js";

export function signIn(done, problem) {
  const input = h("input", { type: "password", autocomplete: "off", pattern: "[ -~]*" });
  const onsubmit = (event) => {
    event.preventDefault();
    session.key = input.value.trim();
    done();
  };
  return h("main.signin", h("form.card", { onsubmit },
    h("h1.brand", h("img", { src: "ui/icon.svg", alt: "" }), "Foldline"),
    h("p.muted", "See what the model saw, and what it cost."),
    field("Key", input, "The admin key shows everything. A team's key, or the one that your app sends, shows its own part."),
    h("p.problem", { role: "alert" }, problem),
    h("button.primary", "Sign in"),
    h("small", "On a terminal, ", h("code", "foldline serve"), " prints a link that signs you in.")));
}
