// One task: its attempts, and what they print.
import { between, bytes, duration, hosts, moment, readable } from "format";
import { retriable, Why } from "job";
import { jobTitle } from "jobs";
import { Action, Card, html, Pending, State, Table } from "parts";
import { useLayoutEffect, useRef, useState } from "preact-hooks";
import { ask, usePoll, useRepeat } from "server";
import { Values } from "values";

const KEPT = 100_000; // of each stream
const STREAMS = ["stdout", "stderr"];

function Stream({ name, text, file }) {
  const box = useRef();
  const [held, hold] = useState(null); // the text, while someone has scrolled back in it
  useLayoutEffect(() => {
    if (held === null) box.current.scrollTop = box.current.scrollHeight;
  }, [text, held]);
  const scrolled = ({ target }) =>
    hold(target.scrollHeight - target.scrollTop - target.clientHeight < 8 ? null : (held ?? text));
  return html`<div>
    <h3>${name}${held !== null && held !== text && ": there is more; scroll to the end to follow it"}</h3>
    <pre ref=${box} class="output" tabindex="0" role="log" aria-live="off" aria-label=${name} onScroll=${scrolled}>${
      readable(held ?? text) || html`<span class="dim">${file ? `It goes to ${file}` : "nothing"}</span>`
    }</pre>
  </div>`;
}

function Output({ job, task, attempt, running }) {
  const [texts, setTexts] = useState(["", ""]);
  const reader = useRef({ cursor: "", decoders: STREAMS.map(() => new TextDecoder()) }).current;
  useRepeat(
    async (wanted) => {
      // A task that prints faster than anyone reads is caught up with, not followed.
      const path = `jobs/${job}/output?ordinal=${task.ordinal}&attempt=${attempt}&tail=${KEPT}&cursor=${reader.cursor}`;
      const piece = await ask(path).catch(() => null);
      if (!piece || !wanted()) return 2000;
      const fresh = STREAMS.map((name, i) =>
        reader.decoders[i].decode(
          Uint8Array.from(atob(piece[name] ?? "").slice(-KEPT), (char) => char.charCodeAt(0)),
          { stream: true },
        ),
      );
      const afresh = !reader.cursor;
      setTexts((old) => old.map((text, i) => ((afresh ? "" : text) + fresh[i]).slice(-KEPT)));
      reader.cursor = piece.more && running ? "" : piece.cursor;
      return running || piece.more ? 700 : null;
    },
    [running],
  );
  return html`
    <div class="streams">${STREAMS.map((name, i) => html`<${Stream} name=${name} text=${texts[i]} file=${task[name]} />`)}</div>
    ${texts.some((text) => text.length > KEPT / 2) && html`<p class="foot">This is the latest part. <code>sortie logs</code> prints all that is kept.</p>`}
  `;
}

export function Task({ job: id, ordinal, now }) {
  const { data: job } = usePoll(`jobs/${id}`, { every: 2000 });
  const { data: task, error } = usePoll(`jobs/${id}/task?ordinal=${ordinal}`, { atLeastEvery: 3000 });
  const needsWhy = task?.state === "waiting" || job?.executor;
  const { data: why } = usePoll(needsWhy && `jobs/${id}/why?ordinal=${ordinal}`, { every: 2000 });
  const [chosen, choose] = useState();
  if (!job || !task || error?.status === 404) return html`<${Pending} error=${error} />`;

  const attempts = task.history.map((attempt, i) => ({ ...attempt, number: i + 1 }));
  if (task.state === "running")
    attempts.push({ number: attempts.length + 1, hosts: task.hosts, started: task.started });
  const shown = attempts[chosen - 1] ?? attempts.at(-1);
  const state = (attempt) =>
    attempt.ended ? ({ "": "done", stopped: "canceled" }[attempt.cause] ?? "failed") : "running";
  const pick = (attempt) =>
    html`<button type="button" aria-pressed=${attempt === shown} onClick=${() => choose(attempt.number)}>${attempt.number}</button>`;
  const columns = [
    ["Attempt", pick],
    ["State", (attempt) => html`<${State} state=${state(attempt)} />`],
    ["Hosts", (attempt) => hosts(attempt.hosts)],
    ["Started", (attempt) => moment(attempt.started)],
    ["Time", (attempt) => between(attempt.started, attempt.ended ?? now), "number"],
    ["CPU time", (attempt) => attempt.ended && duration(attempt.cpu_seconds), "number"],
    ["Peak memory", (attempt) => attempt.peak_mem > 0 && bytes(attempt.peak_mem), "number"],
    ["How it ended", (attempt) => attempt.reason, "wide text"],
  ];
  const title = `${task.name === job.name ? "task " : `${task.name}:`}${task.index}`;
  return html`
    <div class="head">
      <h1><a href="#/jobs">Jobs</a> / <a href="#/jobs/${id}">${jobTitle(job)}</a> / ${title}</h1>
      <${State} state=${task.state} />
      <span class="spring" />
      ${task.state === "failed" && retriable(job) && html`<${Action} label="Retry the task" path="jobs/${id}/retry" body=${{ failed: true, tasks: [ordinal] }} />`}
      ${
        ["waiting", "running"].includes(task.state) &&
        html`<${Action} label="Cancel the task" path="jobs/${id}/cancel" body=${{ tasks: [ordinal] }} question="Cancel ${title}?" />`
      }
    </div>
    <dl class="card facts">
      ${task.command && html`<dt>Command</dt><dd><code>${task.command}</code></dd>`}
      ${task.item && task.item !== String(task.index) && html`<dt>Item</dt><dd><code>${task.item}</code>${task.location && ` (${task.location})`}</dd>`}
      <dt>Needs</dt><dd>${task.needs}</dd>
    </dl>
    ${task.state === "waiting" ? html`<${Why} why=${why} />` : !shown && html`<${Why} why=${task} />`}
    <${Values} title=${["waiting", "running"].includes(why?.state) ? "Large inputs" : "Result"} values=${why?.values} />
    ${
      shown &&
      html`
        <${Card} title="Attempts"><${Table} columns=${columns} rows=${attempts} id=${(attempt) => attempt.number} /><//>
        <${Card} title="Output of attempt ${shown.number}">
          <${Output} key=${shown.number} job=${id} task=${task} attempt=${shown.number} running=${!shown.ended} />
        <//>`
    }
  `;
}
