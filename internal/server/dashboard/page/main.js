// The frame of the live page, and which view its address shows. A saved report has one view alone.
import { Costs } from "costs";
import { clock } from "format";
import { Job } from "job";
import { Jobs } from "jobs";
import { Brand, html, ThemeButton, useWindowEvent } from "parts";
import { render } from "preact";
import { useEffect, useState } from "preact-hooks";
import { Report } from "report";
import { usePoll } from "server";
import { Task } from "task";
import { LiveTimeline } from "timeline";
import { Workers } from "workers";

const TABS = { jobs: "Jobs", timeline: "Timeline", workers: "Workers", costs: "Costs" };

function route() {
  const [tab, job, ordinal] = location.hash.slice(2).split("/");
  const number = (text) => (/^\d+$/.test(text) ? Number(text) : null);
  return { tab: Object.hasOwn(TABS, tab) ? tab : "jobs", job: number(job), ordinal: number(ordinal) };
}

function View({ tab, job, ordinal, overview }) {
  if (tab === "timeline") return html`<${LiveTimeline} overview=${overview} tall />`;
  if (tab === "workers") return html`<${Workers} now=${overview.now} dir=${overview.dir} />`;
  if (tab === "costs") return html`<${Costs} />`;
  if (ordinal !== null) return html`<${Task} job=${job} ordinal=${ordinal} now=${overview.now} />`;
  if (job !== null) return html`<${Job} id=${job} overview=${overview} />`;
  return html`<${Jobs} overview=${overview} />`;
}

function Absence({ error, overview }) {
  const since = overview ? ` What you see is from ${clock(overview.now)}.` : "";
  return html`<p class="banner failed" role="alert">
    ${
      error.status === 401
        ? html`<b>This link has expired, as another server has its port.</b>${since} Run
            <code>sortie dashboard</code> for the new one.`
        : html`<b>The server does not answer.</b>${since} Either it has stopped or the tunnel has
            closed; <code>sortie status</code> tells which, and <code>sortie report</code> works without it.`
    }
  </p>`;
}

function Live() {
  const [place, setPlace] = useState(route);
  const { data: overview, error } = usePoll("overview", { atLeastEvery: 3000 });
  useWindowEvent("hashchange", () => {
    setPlace(route());
    document.querySelector("main").focus();
    scrollTo(0, 0);
  });
  useWindowEvent("keydown", (event) => {
    const tab = Object.keys(TABS)[event.key - 1];
    const typing = event.target.matches("input, select") || document.querySelector("dialog[open]");
    if (tab && !typing && !event.ctrlKey && !event.metaKey && !event.altKey) location.hash = `#/${tab}`;
  });
  useEffect(() => {
    const left = overview ? overview.counts.running + overview.counts.waiting : 0;
    document.title = `${error ? "No server · " : left ? `${left.toLocaleString()} to go · ` : ""}sortie`;
  }, [overview, error]);

  return html`
    <header>
      <${Brand} />
      <nav aria-label="Views">
        ${Object.entries(TABS).map(
          ([tab, title], i) =>
            html`<a href="#/${tab}" aria-current=${tab === place.tab ? "page" : null} aria-keyshortcuts=${i + 1}>
              ${title}<kbd aria-hidden="true">${i + 1}</kbd>
            </a>`,
        )}
      </nav>
      <span class="where" title=${overview?.dir}>${overview?.server.host}</span>
      <span class="state ${error ? "failed" : "done"}">${error ? "no server" : "live"}</span>
      <${ThemeButton} />
    </header>
    ${error && html`<${Absence} error=${error} overview=${overview} />`}
    <main tabindex="-1" class=${error ? "stale" : ""}>
      ${overview?.notices.map((notice) => html`<p class="banner cut_off">${notice}</p>`)}
      ${overview && html`<${View} key=${Object.values(place).join()} ...${place} overview=${overview} />`}
    </main>
  `;
}

const saved = JSON.parse(document.getElementById("saved").textContent);
render(saved ? html`<${Report} ...${saved} />` : html`<${Live} />`, document.body);
