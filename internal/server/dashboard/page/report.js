// The page that `sortie report` saves.
import { Steps, Summary } from "costs";
import { between, moment, plural } from "format";
import { JobTable } from "jobs";
import { Brand, html, ThemeButton } from "parts";
import { SavedTimeline } from "timeline";
import { Blocks } from "workers";

export function Report({ report, overview, timeline, blocks }) {
  document.title = "sortie report";
  return html`
    <header><${Brand} /><span class="spring" /><span class="where">${report.dir}</span><${ThemeButton} /></header>
    <main>
      <div class="head">
        <h1>Where the node-hours went</h1>
        <span class="spring" />
        <span class="dim">${between(report.from, report.to)} from ${moment(report.from)}</span>
      </div>
      ${
        !overview.server.pid &&
        overview.counts.running > 0 &&
        html`<p class="banner cut_off">
          There was no server, so this counts up to ${moment(report.to)}. Running then: ${plural(overview.counts.running, "task")}.
        </p>`
      }
      <${Summary} report=${report} />
      <${SavedTimeline} data=${timeline} jobs=${overview.jobs} />
      <${Steps} steps=${report.steps} />
      ${overview.jobs.length > 0 && html`<${JobTable} overview=${{ ...overview, now: report.to }} />`}
      ${blocks.length > 0 && html`<${Blocks} blocks=${blocks} now=${report.to} />`}
    </main>
  `;
}
