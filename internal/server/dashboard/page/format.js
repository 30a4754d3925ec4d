// Numbers, times and output, as people read them.
export const seconds = (time) => (typeof time === "number" ? time : Date.parse(time) / 1000);
export const count = (n) => n.toLocaleString();
export const plural = (n, noun) => `${count(n)} ${noun}${n === 1 ? "" : "s"}`;
export const figure = (n) =>
  n.toLocaleString(
    [],
    n >= 0.01 && n < 100 ? { maximumSignificantDigits: 3 } : { maximumFractionDigits: n < 1 ? 4 : 0 },
  );
export const tenths = (n) => n.toLocaleString([], { maximumFractionDigits: n < 100 ? 1 : 0 });
// It is 100% only for the whole.
export const percent = (part, whole) =>
  `${part < whole ? Math.min(Math.round((100 * part) / whole), 99) : part && 100}%`;
export const quoted = (text) => (/^[\w/.+-]+$/.test(text) ? text : `'${text.replaceAll("'", "'\\''")}'`);
export const words = (name) => name.replaceAll("_", " ");

export function duration(s) {
  if (s < 1) return `${Math.max(Math.round(s * 1000), 0)} ms`;
  if (s < 9.95) return `${s.toFixed(1)} s`;
  const whole = Math.round(s);
  if (whole < 60) return `${whole} s`;
  if (whole < 3600) return `${Math.floor(whole / 60)} min ${whole % 60} s`;
  const minutes = Math.round(s / 60);
  if (minutes < 2880) return `${Math.floor(minutes / 60)} h ${minutes % 60} min`;
  return `${Math.floor(minutes / 1440)} d ${Math.floor((minutes % 1440) / 60)} h`;
}

export const between = (from, to) => duration(seconds(to) - seconds(from));

export function rate(perSecond) {
  if (perSecond >= 1) return `${figure(perSecond)}/s`;
  return perSecond >= 1 / 60 ? `${tenths(perSecond * 60)}/min` : `${tenths(perSecond * 3600)}/h`;
}

export function bytes(n) {
  const power = Math.min(Math.floor(Math.log2(Math.max(n, 1)) / 10), 5);
  return tenths(n / 1024 ** power) + ["", "K", "M", "G", "T", "P"][power];
}

const format = (time, options) => new Date(seconds(time) * 1000).toLocaleString([], { hourCycle: "h23", ...options });
export const clock = (time) => format(time, { timeStyle: "medium" });
export const moment = (time) => format(time, { dateStyle: "medium", timeStyle: "medium" });

// Labels a mark on an axis whose marks are so many seconds apart.
export function mark(time, step) {
  if (step >= 86400) return format(time, { month: "short", day: "numeric" });
  const options = { hour: "2-digit", minute: "2-digit" };
  if (step >= 3 * 3600) options.weekday = "short";
  if (step < 60) options.second = "2-digit";
  if (step < 1) options.fractionalSecondDigits = step < 0.1 ? 3 : 1;
  return format(time, options);
}

export function hosts(list) {
  const distinct = [...new Set(list)];
  return distinct.length > 3 ? `${distinct[0]} and ${distinct.length - 1} more` : distinct.join(", ");
}

// Leaves of a task's output what a terminal would: no escapes, and of a line that is redrawn the last.
export const readable = (text) =>
  text
    // biome-ignore lint/suspicious/noControlCharactersInRegex: they are what is removed
    .replace(/\x1b(\[[0-?]*[ -/]*[@-~]|\][^\x07\x1b\n]*(\x07|\x1b\\)?)|[\0-\b\v\f\x0e-\x1f\x7f]/g, "")
    .split("\n")
    .map((line) => line.split("\r").findLast(Boolean) ?? "")
    .join("\n");
