// The two views that take answers. Each says which samples an answer is for, and what follows it.

import { ask, byId, card, counted, element } from "./parts.js";

const IN_A_GRID = 12, IN_HAND = 16;

function choosable(sample, role, isChosen, choose) {
  return Object.assign(card(sample), { role, ariaChecked: String(isChosen), onclick: choose });
}

export class Queue {
  samples = []; at = 0; isGrid = false; isFilled = false;
  #tab = crypto.randomUUID(); #filling = null;

  get current() { return this.samples[this.at]; }
  get prompt() {
    if (!this.current) return "";
    if (this.current.prediction && !this.current.prediction.label) return "Give its true label.";
    return this.current.prediction ? "Choose its class, or press Enter if the prediction is right." : "Give its true label. No prediction is shown, so that your answer is a fair test.";
  }
  chosen() { return this.current && { rows: [this.current.row], purpose: this.current.purpose }; }

  fill() {
    const size = 2 * Math.floor((IN_HAND - this.samples.length) / 2), held = this.samples.map(s => s.row);
    if (size <= 0) return;
    return this.#filling ??= ask("next", { tab: this.#tab, held, size }).then(more => {
      const wasShort = this.samples.length < (this.isGrid ? IN_A_GRID : 1);
      this.samples.push(...more.filter(one => !this.samples.some(s => s.row === one.row)));
      this.isFilled = true;
      if (wasShort) this.draw();
    }).finally(() => this.#filling = null);
  }

  // A new model has other picks and predictions. The sample in view stays, so that no key misses it.
  async renew() {
    await this.#filling;
    this.samples = this.current ? [this.current] : [];
    this.at = 0;
    this.draw();
    await this.fill();
  }

  answered({ rows }) {
    const sample = this.samples.find(s => s.row === rows[0]);
    this.samples = this.samples.filter(s => s !== sample);
    this.at = Math.max(Math.min(this.at, this.samples.length - 1), 0);
    this.isFilled = false;
    this.draw();
    return sample;
  }

  restore(sample) {
    this.samples = this.samples.filter(s => s.row !== sample.row).toSpliced(this.at, 0, sample);
    this.draw();
  }

  move(steps) {
    if (this.isGrid) this.at = Math.max(Math.min(this.at + steps, this.samples.length - 1, IN_A_GRID - 1), 0);
    this.draw();
  }

  toggle() { this.isGrid = !this.isGrid; this.draw(); }

  draw() {
    const box = byId("queue"), select = index => () => { this.at = index; this.draw(); };
    box.className = this.isGrid ? "grid" : "";
    if (!this.current) box.replaceChildren(this.isFilled ? "Every sample has been labelled or skipped." : "Loading…");
    else if (!this.isGrid) box.replaceChildren(card(this.current));
    else box.replaceChildren(...this.samples.slice(0, IN_A_GRID).map((s, i) => choosable(s, "radio", i === this.at, select(i))));
    (box.querySelector("[aria-checked=true]") ?? box).scrollIntoView({ block: this.isGrid ? "nearest" : "start" });
    box.dispatchEvent(new Event("change", { bubbles: true }));
  }
}

export class Browser {
  page = 0; selected = new Set(); found = { cards: [], rows: [], pages: 0 };
  #latest = 0;

  get prompt() {
    return this.selected.size ? `Label the ${counted(this.selected.size, "selected sample")} as:` : "Select samples to correct.";
  }
  // In a large selection, an earlier answer is easily overlooked.
  chosen() {
    const replaces = this.selected.size === 1 || JSON.parse(byId("filter").value)[0] === "answered";
    return this.selected.size && { rows: [...this.selected], purpose: "correct", replaces };
  }

  offer(state) {
    const option = (text, ...value) => element("option", { value: JSON.stringify(value) }, text);
    const fill = (select, options) => {
      const kept = select.value;
      select.replaceChildren(...options);
      select.selectedIndex = Math.max(options.findIndex(each => each.value === kept), 0);
    };
    fill(byId("filter"), [
      option("All samples", "all", ""),
      option("Your answers, latest first", "answered", ""),
      ...state.unfamiliar ? [option(`Unfamiliar (${state.unfamiliar})`, "unfamiliar", "")] : [],
      ...state.groups.map((_, index) => option(`New group ${index + 1}`, "group", index)),
      ...Object.entries(state.predicted).map(([name, n]) => option(`Predicted ${name} (${n})`, "class", name)),
    ]);
    const [rising, falling] = state.classes ? ["Least sure first", "Surest first"] : ["Lowest first", "Highest first"];
    fill(byId("order"), [option(rising, "rising"), option(falling, "falling"), option("Random", "random")]);
  }

  async load(page = this.page) {
    const [kind, value] = JSON.parse(byId("filter").value), [order] = JSON.parse(byId("order").value);
    const request = ++this.#latest, found = await ask("browse", { kind, value, order, page });
    if (request !== this.#latest) return;
    Object.assign(this, { found, page });
    byId("found").replaceChildren(...found.cards.map(sample => {
      const flip = () => this.select(this.selected.symmetricDifference(new Set([sample.row])));
      return Object.assign(choosable(sample, "checkbox", false, flip), { tabIndex: 0 });
    }));
    byId("page").textContent = found.pages ? `Page ${page + 1} of ${found.pages.toLocaleString("en")}` : "No sample matches.";
    byId("previous").disabled = page === 0;
    byId("following").disabled = page + 1 >= found.pages;
    byId("select-all").textContent = `Select all ${found.rows.length.toLocaleString("en")}`;
    this.select(this.selected);
  }

  select(rows) {
    this.selected = new Set(rows);
    for (const each of byId("found").children) each.ariaChecked = String(this.selected.has(Number(each.dataset.row)));
    byId("found").dispatchEvent(new Event("change", { bubbles: true }));
  }

  move(steps) {
    const cards = [...byId("found").children];
    cards[Math.max(cards.indexOf(document.activeElement) + steps, 0)]?.focus();
  }

  answered() { this.select([]); }
}
