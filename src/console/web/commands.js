// The buttons that send a command, and what came of them.

import { post } from "./api.js";
import { changing, h, redraw, refetch, render } from "./dom.js";
import { count, plural, sum, words } from "./format.js";
import { grid, notice, prose, tableLink } from "./parts.js";

const LABELS = {
  pause: ["Pause", "Pausing…"],
  resume: ["Resume", "Resuming…"],
  verify: ["Verify", "Verifying…"],
  optimize: ["Optimize", "Optimizing…"],
  reload: ["Reload", "Reloading…"],
};

/** By pipeline, command, and table or source: `{ pipeline, order }`, with `data` or `error` once it has ended. */
const sent = new Map();
const keyOf = (pipeline, { command, table, source }) => JSON.stringify([pipeline, command, table, source]);
const subjectOf = (pipeline, order) => order.table ?? order.source ?? pipeline;
const hasEnded = (job) => Boolean(job.data || job.error);

/** With `warning`, it asks first. */
export function commandButton({ name, summary, overview }, order, warning) {
  const key = keyOf(name, order);
  const isRunning = sent.has(key) && !hasEnded(sent.get(key));
  const [label, busyLabel] = LABELS[order.command];
  const isSwitch = ["pause", "resume"].includes(order.command);
  const isPossible = !isRunning && !summary.failure && (isSwitch || !overview.status.paused);
  const send = async () => {
    if (!isPossible || (warning && !(await confirmed(`${label} ${subjectOf(name, order)}?`, warning, label)))) return;
    const job = { pipeline: name, order };
    sent.set(key, job);
    redraw();
    Object.assign(job, await post(`/${name}/commands`, order));
    if (isSwitch && job.data) sent.delete(key);
    refetch();
  };
  const props = { key: isSwitch ? "switch" : key, class: order.command === "resume" && "primary", onclick: send };
  return h("button.command", { ...props, "aria-disabled": !isPossible }, isRunning ? busyLabel : label);
}

export const reloadButton = (context, table) =>
  commandButton(
    context,
    { command: "reload", table: table.table },
    `It is ${table.source ? "copied again from the source" : "built again from the warehouse"}, and swapped in at one commit. ` +
      "Readers see its present rows until then.",
  );

function confirmed(title, text, label) {
  const dialog = document.getElementById("question");
  const answer = (value) => () => dialog.close(value);
  render(
    dialog,
    h("h2", { id: "question-title" }, title),
    h("p", prose(text)),
    h("footer", h("button", { onclick: answer("") }, "Cancel"), h("button.primary", { onclick: answer("yes") }, label)),
  );
  dialog.returnValue = "";
  dialog.showModal();
  return new Promise((resolve) => (dialog.onclose = () => resolve(dialog.returnValue === "yes")));
}

export function outcomes(pipeline) {
  const ended = [...sent].filter(([, job]) => job.pipeline === pipeline && hasEnded(job));
  return ended.map(([key, { order, data, error }]) => {
    const dismiss = h("button.dismiss", { "aria-label": "Dismiss", onclick: changing(() => sent.delete(key)) }, "×");
    if (error) return notice("bad", `Could not ${order.command} ${subjectOf(pipeline, order)}`, error, dismiss);
    if (order.command === "verify") return verified(pipeline, data, dismiss);
    return notice("good", order.table ? `Reloaded ${order.table}` : "Re-clustered and cleaned up", {}, dismiss);
  });
}

function verified(pipeline, { reports, unchecked, unread_sources = {}, assertions = [] }, dismiss) {
  const differing = reports.filter((report) => report.missing + report.extra + report.different > 0);
  const broken = assertions.filter((assertion) => !assertion.holds);
  const examples = ({ examples }) => examples.slice(0, 5).map(({ kind, key }) => h("div", `${kind}: `, h("code", key)));
  const row = (it) => [
    tableLink(pipeline, it.table),
    count(it.missing),
    count(it.extra),
    count(it.different),
    examples(it),
  ];
  const passedOver = ({ table, state }) =>
    h("p", tableLink(pipeline, table), ` was not compared, as it is ${words(state)}.`);
  const unread = Object.keys(unread_sources);
  const details = [
    differing.length > 0 && grid(["Table", "Missing", "Extra", "Different", "First keys"], differing.map(row)),
    unchecked.map(passedOver),
    unread.map((name) => h("p", "The source ", h("code", name), " was not compared, as it is not read now.")),
    broken.map(({ name, holds }) =>
      h("p", "The assertion ", h("code", name), holds === false ? " does not hold." : " has not been checked."),
    ),
    dismiss,
  ];
  if (differing.length) {
    const remedy = "reload each of them, or run `alluvia verify --repair`";
    return notice("bad", `The source differs in ${plural(differing.length, "table")}`, { remedy }, details);
  }
  const rows = plural(
    sum(reports, (report) => report.rows),
    "row",
  );
  const isWhole = !broken.length && !unread.length && unchecked.every(({ state }) => state === "skipped");
  return notice(
    isWhole ? "good" : "warn",
    `Equal to the source: ${plural(reports.length, "table")}, ${rows}`,
    {},
    details,
  );
}
