// Shows one key at a time. The page's address holds the view: #key=NAME&incident=N&from=X&to=Y.
// All HTML comes escaped from the templates.
"use strict";

const ROWS_AT_FIRST = 8;
const MOVES = { in: [0.5, 0], out: [2, 0], earlier: [1, -0.5], later: [1, 0.5], all: [Infinity, 0] };
const KEYS = {
  "+": "in", "=": "in", "-": "out", ArrowLeft: "earlier", ArrowRight: "later", 0: "all",
  p: "previous", n: "next", Escape: "back",
};

async function unpack(base64) {
  const bytes = Uint8Array.from(atob(base64), (character) => character.charCodeAt(0));
  return new Response(new Blob([bytes]).stream().pipeThrough(new DecompressionStream("gzip"))).json();
}

class KeyPanel {
  constructor(section, keys, template) {
    Object.assign(this, { section, keys, template, drawing: Promise.resolve() });
    this.chooser = section.querySelector("select");
    this.chooser.addEventListener("change", () => this.go({ key: keys[this.chooser.selectedIndex].address }));
    section.addEventListener("click", ({ target }) => this.act(target.closest("[data-action]")?.dataset.action));
    section.addEventListener("keydown", (event) => {
      const isPlain = !(event.ctrlKey || event.metaKey || event.altKey);
      if (!isPlain || event.target === this.chooser || !Object.hasOwn(KEYS, event.key)) return;
      event.preventDefault();
      this.act(KEYS[event.key]);
    });
    addEventListener("popstate", () => this.update());
  }

  // Follow a link to a key or an incident, and take the focus along.
  async open(address, origin) {
    const wanted = new URLSearchParams(address.slice(1));
    if (!this.keys.some((key) => key.address === wanted.get("key"))) return;
    if (!this.section.contains(origin)) this.origin = origin;
    await this.go(wanted);
    this.reveal();
  }

  reveal() {
    this.section.scrollIntoView();
    (this.section.querySelector("[data-figure=history]") ?? this.section).focus({ preventScroll: true });
  }

  go(view, method = "pushState") {
    history[method](null, "", `#${new URLSearchParams(view)}`);
    return this.update();
  }

  zoom(range) {
    const view = { key: this.key.address, ...(this.incident && { incident: this.incident.address }) };
    const [from, to] = range.map((x) => this.chart.format(Math.round(x)));
    const isWhole = range[0] <= this.chart.whole[0] && range[1] >= this.chart.whole[1];
    return this.go(isWhole ? { ...view, ...(this.incident && { from: "start" }) } : { ...view, from, to }, "replaceState");
  }

  async act(action) {
    await this.drawing;
    if (action === "back") {
      this.origin?.focus({ preventScroll: true });
      this.origin?.scrollIntoView({ block: "center" });
    } else if (action === "next" || action === "previous") {
      const { incidents, address } = this.key;
      const [at, step] = [incidents.indexOf(this.incident), action === "next" ? 1 : -1];
      const incident = incidents.at(at < 0 ? Math.min(step, 0) : (at + step) % incidents.length);
      if (incident) this.go({ key: address, incident: incident.address });
    } else if (action && this.chart) {
      this.zoom(this.chart.moved(...MOVES[action]));
    }
  }

  // One drawing at a time, each of the address as it is by then.
  update() {
    delete document.body.dataset.ready;
    const drawing = this.drawing.then(() => this.draw()).catch(reportError);
    drawing.then(() => drawing === this.drawing && (document.body.dataset.ready = ""));
    return (this.drawing = drawing);
  }

  async draw() {
    const view = new URLSearchParams(location.hash.slice(1));
    const key = this.keys.find((each) => each.address === view.get("key")) ?? this.keys[0];
    const isNew = key !== this.key;
    if (isNew) this.replace(key);
    this.incident = key.incidents.find((each) => each.address === view.get("incident"));
    this.section.querySelector("#chosen").innerHTML = this.incident?.html ?? "";
    this.section.querySelector("[data-action=back]")?.toggleAttribute("hidden", !this.origin);
    if (this.chart) {
      const range = view.has("from") ? ["from", "to"].map((end) => this.chart.parse(view.get(end))) : this.incident?.range;
      await this.chart[isNew ? "draw" : "show"](range, this.incident?.span);
    }
    if (isNew) await drawAll(this.section.querySelector(".charts"), key.figures, this.template, this);
  }

  replace(key) {
    const body = this.section.querySelector("#key-charts");
    const hadFocus = body.contains(document.activeElement);
    body.querySelectorAll("[data-figure]").forEach((element) => Plotly.purge(element));
    body.innerHTML = key.html;
    this.key = key;
    this.chooser.selectedIndex = this.keys.indexOf(key);
    const element = body.querySelector("[data-figure=history]");
    this.chart = element && new HistoryChart(element, key.figures.history, this.template, (range) => this.zoom(range));
    if (hadFocus) this.reveal();
  }
}

async function drawAll(root, figures, template, panel) {
  for (const element of root.querySelectorAll("[data-figure]")) {
    const { data, layout } = figures[element.dataset.figure];
    await plot(element, data, layout, template);
    element.on("plotly_click", ({ points }) => points[0].customdata && panel.open(points[0].customdata, element));
  }
}

// A table shows its first rows, and says how many more there are. Its search looks at every row.
function fold(section, panel) {
  const rows = [...section.querySelectorAll("tbody tr")];
  const [more, search, status] = [".more", "input", "[role=status]"].map((part) => section.querySelector(part));
  const name = (row) => row.cells[0].textContent.trim().toLowerCase();
  const wanted = () => search?.value.trim().toLowerCase() ?? "";
  const matches = () => rows.filter((row) => name(row).includes(wanted()));
  let isOpen = false;

  function update() {
    const found = matches();
    const shown = new Set(isOpen ? found : found.slice(0, ROWS_AT_FIRST));
    rows.forEach((row) => (row.hidden = !shown.has(row)));
    more.hidden = found.length <= ROWS_AT_FIRST;
    more.textContent = isOpen ? "Show fewer" : `Show ${(found.length - ROWS_AT_FIRST).toLocaleString("en")} more`;
    if (status) status.textContent = found.length ? "" : "No listed key has that in its name.";
  }

  more.addEventListener("click", () => {
    isOpen = !isOpen;
    update();
    (isOpen ? matches()[ROWS_AT_FIRST].querySelector("a") ?? more : more).focus();
  });
  search?.addEventListener("input", update);
  search?.addEventListener("keydown", ({ key }) => {
    const row = key === "Enter" && (matches().find((each) => name(each) === wanted()) ?? matches()[0]);
    if (row) panel.open(row.querySelector("a").hash, search);
  });
  update();
}

async function main() {
  const { template, figures, keys } = await unpack(document.getElementById("content").textContent);
  const panel = keys.length ? new KeyPanel(document.getElementById("key"), keys, template) : null;
  document.querySelectorAll("section:has(.more)").forEach((section) => fold(section, panel));
  document.addEventListener("click", (event) => {
    const link = event.target.closest("a[href^='#']") ?? event.target.closest("tbody tr")?.querySelector("a");
    if (!link || event.ctrlKey || event.metaKey || event.shiftKey) return;
    event.preventDefault();
    panel.open(link.hash, link);
  });
  await drawAll(document.body, figures, template, panel);
  await panel?.update();
  if (location.hash) panel?.reveal();
  document.body.dataset.ready = "";
}

main();
