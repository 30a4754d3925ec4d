// What several views are made of. Every value goes into the page as text.
import { count } from "format";
import htm from "htm";
import { h } from "preact";
import { useEffect, useLayoutEffect, useRef, useState } from "preact-hooks";
import { ask, refresh } from "server";

// htm drops the white space around a line break, which a sentence needs.
const bound = htm.bind(h);
const spaced = new WeakMap();
export function html(strings, ...values) {
  if (!spaced.has(strings)) {
    spaced.set(
      strings,
      strings.map((text) => text.replace(/(?<=[\w.,;:]|<\/(b|code)>)\s*\n\s*(?=[\w(]|<(b|code)>)/g, " ")),
    );
  }
  return bound(spaced.get(strings), ...values);
}

export function useWindowEvent(name, listener) {
  useEffect(() => {
    addEventListener(name, listener);
    return () => removeEventListener(name, listener);
  });
}

const dark = matchMedia("(prefers-color-scheme: dark)");
function setTheme(theme) {
  document.documentElement.dataset.theme = theme ?? (dark.matches ? "dark" : "light");
  dispatchEvent(new Event("theme"));
}
dark.addEventListener("change", () => setTheme(localStorage.getItem("theme")));
setTheme(localStorage.getItem("theme"));

export const colour = (name) => getComputedStyle(document.documentElement).getPropertyValue(`--${name}`);

export function useTheme() {
  const [theme, set] = useState(document.documentElement.dataset.theme);
  useWindowEvent("theme", () => set(document.documentElement.dataset.theme));
  return theme;
}

export function ThemeButton() {
  const other = useTheme() === "dark" ? "light" : "dark";
  const choose = () => {
    localStorage.setItem("theme", other);
    setTheme(other);
  };
  return html`<button type="button" class="icon" onClick=${choose} aria-label="Use the ${other} theme" title="Use the ${other} theme">
    <svg viewBox="0 0 16 16" aria-hidden="true"><path d="M8 1a7 7 0 1 0 0 14A7 7 0 0 0 8 1zm0 1.500v11a5.500 5.500 0 0 0 0-11z" fill-rule="evenodd" /></svg>
  </button>`;
}

export function useWidth() {
  const element = useRef();
  const [width, setWidth] = useState(0);
  useLayoutEffect(() => {
    const observer = new ResizeObserver(([entry]) => setWidth(Math.floor(entry.contentRect.width)));
    observer.observe(element.current);
    return () => observer.disconnect();
  }, []);
  return [element, width];
}

export const Brand = () => html`<span class="brand">
  <svg viewBox="0 0 16 16" aria-hidden="true"><path d="M1 2h9v3H1zM4 6.500h11v3H4zM2 11h7v3H2z" /></svg>sortie
</span>`;

export const Card = ({ title, tools, children }) => html`<section class="card" aria-label=${title}>
  <div class="head"><h2>${title}</h2>${tools}</div>
  ${children}
</section>`;

export const Tiles = ({ tiles }) => html`<dl class="tiles">
  ${tiles.map(
    ({ label, value, note, tone }) =>
      html`<div class="card ${tone ?? ""}"><dt>${label}</dt><dd>${value}${note && html` <small>${note}</small>`}</dd></div>`,
  )}
</dl>`;

// The server's sentences put commands in backticks.
export const withCode = (text = "") => text.split("`").map((piece, i) => (i % 2 ? html`<code>${piece}</code>` : piece));

export const State = ({ state }) => html`<span class="state ${state}">${state.replace("_", " ")}</span>`;

export const Empty = ({ title, children }) => html`<div class="empty"><h3>${title}</h3>${children}</div>`;

// Shown until a view has its first answer.
export const Pending = ({ error }) =>
  error?.status
    ? html`<div class="card"><${Empty} title="Nothing to show"><p>${error.message}</p><a href="#/jobs">All jobs</a><//></div>`
    : html`<p class="empty">${error ? "This needs the server." : "Loading…"}</p>`;

// Columns are [title, cell of a row, class].
export const Table = ({ columns, rows, id }) => html`<div class="scroll"><table>
  <thead><tr>${columns.map(([title, , kind]) => html`<th scope="col" class=${kind}>${title}</th>`)}</tr></thead>
  <tbody>
    ${rows.map((row) => html`<tr key=${id?.(row)}>${columns.map(([, cell, kind]) => html`<td class=${kind}>${cell(row)}</td>`)}</tr>`)}
  </tbody>
</table></div>`;

// Parts are {class: amount}.
export const Stack = ({ parts, whole, label }) => html`<div class="stack" role="img" aria-label=${label} title=${label}>
  ${Object.entries(parts).map(
    ([kind, amount]) =>
      amount > 0 && html`<span key=${kind} class=${kind} style=${{ width: `${(100 * amount) / whole}%` }} />`,
  )}
</div>`;

export const total = (counts) => Object.values(counts).reduce((sum, n) => sum + n);

export function Progress({ counts }) {
  const { done, failed, canceled, running } = counts;
  const label = Object.entries(counts).map(([state, n]) => `${count(n)} ${state}`);
  return html`<${Stack} parts=${{ done, failed, canceled, reserved: running }} whole=${total(counts)} label=${label.join(", ")} />`;
}

export const Legend = ({ entries }) => html`<ul class="legend">
  ${Object.entries(entries).map(([kind, text]) => html`<li class=${kind}>${text}</li>`)}
</ul>`;

// A button that posts to the server. With a question, it asks that first.
export function Action({ label, question, path, body }) {
  const dialog = useRef();
  const [fault, setFault] = useState();
  const act = () => {
    setFault();
    ask(path, body).then(refresh, (error) => setFault(error.status ? error.message : "The server does not answer."));
  };
  const close = (confirmed) => {
    dialog.current.close();
    if (confirmed) act();
  };
  return html`
    ${fault && html`<span class="fault" role="alert">${fault}</span>`}
    <button type="button" onClick=${question ? () => dialog.current.showModal() : act}>${label}</button>
    ${
      question &&
      html`<dialog ref=${dialog} aria-label=${label}>
        <p>${question}</p>
        <button type="button" onClick=${() => close(false)}>Keep it</button>
        <button type="button" class="danger" onClick=${() => close(true)}>${label}</button>
      </dialog>`
    }
  `;
}
