// Numbers, money and times as the console writes them.

import { h } from "./dom.js";

const whole = new Intl.NumberFormat("en");
const brief = new Intl.NumberFormat("en", { notation: "compact", maximumFractionDigits: 1 });
const relative = new Intl.RelativeTimeFormat("en", { style: "short" });
const UNITS = [["day", 86_400], ["hour", 3600], ["minute", 60]];

export const count = (number) => whole.format(number);
export const compact = (number) => brief.format(number);
export const plural = (number, noun) => `${count(number)} ${noun}${number === 1 ? "" : "s"}`;
export const ownerName = (owner) => owner.replace(/^(key-[0-9a-f]{6})[0-9a-f]{26}$/, "$1…");

export function dollars(usd) {
  const size = Math.abs(usd);
  if (size && size < 0.0001) return `under ${usd < 0 ? "−" : ""}$0.0001`;
  const digits = size < 0.1 ? 4 : 2;
  return `${usd < 0 ? "−" : ""}$${size.toLocaleString("en", { minimumFractionDigits: 2, maximumFractionDigits: digits })}`;
}

export function when(moment) {
  const seconds = (new Date(moment) - Date.now()) / 1000;
  const [unit, size] = UNITS.find(([, size]) => Math.abs(seconds) >= size) ?? [];
  let text = unit ? relative.format(Math.round(seconds / size), unit) : seconds > 5 ? "in under a minute" : "just now";
  if (seconds < -30 * 86_400) text = moment.slice(0, 10);
  return h("time", { datetime: moment, title: `${moment.slice(0, 19).replace("T", " ")} UTC` }, text);
}

/** JSON with indents, or the text itself if it is not JSON. */
export function pretty(value) {
  try {
    return JSON.stringify(typeof value === "string" ? JSON.parse(value) : value, null, 2);
  } catch {
    return value;
  }
}
