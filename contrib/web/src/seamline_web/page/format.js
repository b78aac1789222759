// Numbers, times and values, worded for people.

const compact = new Intl.NumberFormat("en", { notation: "compact", maximumFractionDigits: 1 });

export function usageText(usage) {
  if (!usage?.input_tokens && !usage?.output_tokens) return "";
  const tokens = `${compact.format(usage.input_tokens)} tokens in · ${compact.format(usage.output_tokens)} out`;
  // The cost is null unless all of it is known.
  return usage.cost_usd == null ? tokens : `${tokens} · ${dollars(usage.cost_usd)}`;
}

export function dollars(amount) {
  if (amount === 0) return "$0";
  if (amount < 0.0001) return "under $0.0001";
  return `$${amount.toFixed(amount < 1 ? 4 : 2)}`;
}

export function duration(seconds) {
  if (seconds == null) return "";
  if (seconds < 1) return `${Math.round(seconds * 1000)} ms`;
  return seconds < 120 ? `${seconds.toFixed(1)} s` : `${Math.round(seconds / 60)} min`;
}

/** `at` is in seconds since the epoch, or ISO 8601. */
export function moment(at) {
  const date = new Date(typeof at === "number" ? at * 1000 : at);
  const today = date.toDateString() === new Date().toDateString();
  return date.toLocaleString([], today ? { timeStyle: "short" } : { dateStyle: "medium", timeStyle: "short" });
}

export function valueText(value) {
  return typeof value === "string" ? value : JSON.stringify(value, null, 2);
}

/** Spell out the characters that could hide or reorder what someone is asked to approve. */
export function visible(text) {
  const hidden = /[\0-\x08\x0b-\x1f\x7f-\x9f\u061c\u200b\u200e\u200f\u2028-\u202e\u2060-\u2069\ufeff\u{e0000}-\u{e007f}]/gu;
  return text.replace(hidden, (character) => `\\u{${character.codePointAt(0).toString(16)}}`);
}
