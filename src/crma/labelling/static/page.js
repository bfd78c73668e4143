// The page as a whole: its state, the classes to choose from, the keys, and retraining.

import { ask, byId, chart, counted, element } from "./parts.js";
import { Browser, Queue } from "./views.js";

const KEYS = "1234567890", MOST_BUTTONS = 20, POLL = 300, MANY_SKIPPED = 0.1;
const queue = new Queue(), browser = new Browser(), undoable = [], search = byId("search");
let state, view = "label", isSaving = false, recent = [], offered = [], byKey = {}, polling;

const active = () => ({ label: queue, browse: browser })[view];

function say(text, isFault = false) {
  Object.assign(byId("message"), { textContent: text, className: isFault ? "fault" : "" });
}
addEventListener("unhandledrejection", event => { event.preventDefault(); say(event.reason.message, true); });

async function refresh() {
  const wasRunning = state?.retraining.running;
  state = await ask("state");
  const { running, stage, share, error } = state.retraining, now = state.history.points.at(-1);
  document.title = byId("title").textContent = `Labelling ${counted(state.size, state.noun)}`;
  byId("status").textContent = `${counted(state.labelled, "label")} saved.`
    + (now ? ` Estimated ${state.history.title} ${now.text} (${now.ends.join(" to ")})${state.is_stale ? " before retraining" : ""}.` : "");
  byId("retrain").disabled = running || !state.is_stale;
  byId("training").hidden = !running;
  byId("stage").textContent = `Retraining. ${stage}…`;
  if (share) byId("share").value = share; else byId("share").removeAttribute("value");
  clearTimeout(polling);
  if (running) polling = setTimeout(refresh, POLL);
  drawAnswers();
  if (wasRunning === undefined || (wasRunning && !running)) drawModel();
  if (wasRunning && !running) {
    say(error ? `The earlier model is kept. ${error}` : "The new model and its predictions are in the run's folder.", Boolean(error));
    if (!error) await Promise.all([queue.renew(), view === "browse" && browser.load()]);
  }
}

function drawModel() {
  browser.offer(state);
  byId("groups").replaceChildren(...state.groups.slice(0, 1).map(() => element("p", {},
    `${state.groups.length > 1 ? `${state.groups.length} groups are` : "A group is"} unlike the sources, and may be of a new class.`,
    ...state.groups.map((group, index) => element("button", { onclick: () => openGroup(index) },
      `Look at group ${index + 1} (${Math.max(Math.round(100 * group.share), 1)}%)`)))));
  drawProgress();
}

function drawProgress() {
  if (!state) return;
  const { title, points, forecast } = state.history;
  byId("chart-title").textContent = points.length ? `Estimated ${title}, with its 90% interval` : "";
  if (view === "progress" && points.length) byId("chart").replaceChildren(chart(points, byId("chart").clientWidth));
  byId("forecast").textContent = forecast;
  byId("verdict").textContent = state.verdict.replaceAll("`", "");
  byId("skipped").hidden = state.skipped_random <= MANY_SKIPPED * state.random;
  byId("skipped").textContent = `You skipped ${counted(state.skipped_random, "random sample")}. If they were the hard ones, the estimate is too good.`;
}

// The buttons never follow the predictions, which would give away those of the random samples.
function drawAnswers() {
  const typed = search.value.trim(), query = typed.toLowerCase(), classes = state.classes ?? [];
  const rank = name => (name.toLowerCase() !== query) + !name.toLowerCase().startsWith(query);
  const usual = classes.length > MOST_BUTTONS ? [...new Set([...recent, ...classes])].slice(0, KEYS.length) : classes;
  const matches = classes.filter(name => name.toLowerCase().includes(query)).toSorted((a, b) => rank(a) - rank(b));
  const names = query ? matches.slice(0, MOST_BUTTONS) : usual, isIdle = !active()?.chosen();
  // Where classes are numbers, a digit must mean its own class and no other.
  const areNumbers = classes.some(name => /^\d+$/.test(name));
  const keyOf = index => query ? (index ? "" : "Enter") : !areNumbers && KEYS[index];
  const look = JSON.stringify([names, query]);
  if (byId("classes").dataset.look !== look) byId("classes").replaceChildren(...names.map((name, index) =>
    element("button", { onclick: () => answer(name), className: query && !index ? "first" : "" },
      keyOf(index) ? element("kbd", {}, keyOf(index)) : "", " ", element("bdi", {}, name))));
  byId("classes").dataset.look = look;
  offered = names;
  byKey = Object.fromEntries(areNumbers ? classes.filter(name => /^\d$/.test(name)).map(name => [name, name])
    : names.slice(0, KEYS.length).map((name, index) => [KEYS[index], name]));
  for (const button of [...byId("classes").children, byId("new-class"), byId("submit")]) button.disabled = isIdle;
  byId("new-class").hidden = !state.classes || !query || matches.some(name => !rank(name));
  byId("new-class").textContent = `New class: ${typed}`;
  byId("submit").hidden = Boolean(state.classes);
  search.ariaLabel = search.placeholder = state.classes ? "Find or add a class ( / )" : `The true ${state.outcome}`;
  byId("prompt").textContent = active()?.prompt ?? "";
  byId("undo").disabled = !undoable.length;
  byId("skip").hidden = byId("layout").hidden = view !== "label";
  byId("layout").lastChild.textContent = queue.isGrid ? " One at a time" : " Grid";
}

// The page moves on only once the server has the change on disk. Until then it takes no other.
async function saving(change) {
  if (isSaving) return;
  isSaving = true;
  try { await change(); } finally { isSaving = false; }
  drawAnswers();
  await Promise.all([refresh(), queue.fill(), view === "browse" && browser.load()]);
}

function answer(label, isNew = false) {
  const from = active(), chosen = from?.chosen();
  if (!chosen) return;
  return saving(async () => {
    try {
      const { undoing, kept, label: stored } = await ask("answer", { ...chosen, label, is_new: isNew });
      undoable.push({ undoing, sample: from.answered(chosen) });
      const which = chosen.rows.length > 1 ? `${counted(chosen.rows.length - kept, "sample")} ` : "";
      const others = kept ? ` Kept your ${counted(kept, "other label")}, which you can change under “Your answers”.` : "";
      say(label ? `Saved ${which}as ${stored}.${others}` : "Skipped.");
    } catch (error) {
      if (error.status !== 409) throw error;
      from.answered(chosen);
      say(error.message, true);
    }
    if (label && !recent.includes(label)) recent = [...recent, label].slice(-KEYS.length);
    search.value = "";
    if (state.classes) search.blur(); else search.focus();
  });
}

function undo() {
  if (undoable.length) return saving(async () => {
    await ask("undo", { undoing: undoable.at(-1).undoing });
    const { sample } = undoable.pop();
    if (sample) queue.restore(sample);
    say("Undone.");
  });
}

async function show(name) {
  view = name;
  for (const button of document.querySelectorAll("[data-view]")) {
    button.ariaCurrent = button.dataset.view === name ? "page" : null;
    byId(button.dataset.view).hidden = button.dataset.view !== name;
  }
  byId("answers").hidden = name === "progress";
  drawAnswers();
  drawProgress();
  if (name === "browse") await browser.load();
}

async function openGroup(index) {
  byId("filter").value = JSON.stringify(["group", index]);
  byId("order").value = JSON.stringify(["random"]);
  browser.page = 0;
  await show("browse");
  browser.select(browser.found.cards.map(sample => sample.row));
  say("Unselect any that do not belong, or select all. Then type a name for the group, or choose a class.");
  search.focus();
}

function onKey(event) {
  if (event.key === "Escape") { search.value = ""; search.blur(); return drawAnswers(); }
  if (event.ctrlKey || event.metaKey || event.altKey || event.target.matches("select") || !active()) return;
  const key = event.key.toLowerCase(), isOnControl = event.target.matches("button, input");
  // A number needs no such letters, so they work while it is typed.
  if (event.target === search && (state.classes || !/^[sug]$/.test(key))) return;
  const predicted = view === "label" && queue.current?.prediction?.label;
  const action = {
    "/": () => search.focus(),
    u: undo,
    p: () => document.querySelector(view === "label" ? "#queue audio" : ":focus audio")?.play(),
    arrowright: () => active().move(1),
    arrowleft: () => active().move(-1),
    ...view === "label" && { s: () => answer(""), g: () => queue.toggle() },
    ...predicted && !isOnControl && { enter: () => answer(predicted) },
    ...event.target.matches("[role=checkbox]") && { " ": () => event.target.click() },
    ...Object.fromEntries(Object.entries(byKey).map(([digit, name]) => [digit, () => answer(name)])),
  }[key];
  if (!action) return;
  event.preventDefault();
  if (!event.repeat || key.startsWith("arrow")) action();
}

const clicks = {
  retrain: async () => { await ask("retrain"); state.retraining.running = true; say(""); await show("progress"); await refresh(); },
  skip: () => answer(""),
  undo,
  layout: () => queue.toggle(),
  "new-class": () => answer(search.value.trim(), true),
  "select-page": () => browser.select([...browser.selected, ...browser.found.cards.map(sample => sample.row)]),
  "select-all": () => browser.select(browser.found.rows),
  "select-none": () => browser.select([]),
  previous: () => browser.load(browser.page - 1),
  following: () => browser.load(browser.page + 1).then(() => byId("browse").scrollIntoView()),
};

async function start() {
  await refresh();
  await show("label");
  queue.draw();
  await queue.fill();
  if (!state.classes) search.focus();
}

for (const [id, action] of Object.entries(clicks)) byId(id).onclick = action;
for (const button of document.querySelectorAll("[data-view]")) button.onclick = () => show(button.dataset.view);
for (const id of ["filter", "order"]) byId(id).onchange = () => { browser.select([]); return browser.load(0); };
byId("typed").onsubmit = event => {
  event.preventDefault();
  const typed = search.value.trim();
  if (typed && !state.classes) answer(typed);
  else if (typed && offered.length) answer(offered[0]);
  else if (typed) byId("new-class").focus();  // A second Enter confirms it, as it may be a typing mistake.
};
search.oninput = drawAnswers;
addEventListener("change", drawAnswers);
addEventListener("keydown", onKey);
// After a click, Enter must not press that button again.
addEventListener("click", event => event.detail && event.target.closest("button")?.blur());
addEventListener("focus", () => state ? refresh() : start());
addEventListener("resize", drawProgress);
start();
