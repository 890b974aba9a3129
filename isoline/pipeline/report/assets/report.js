// Draws the figures that the report carries, one key at a time. All HTML comes escaped from the templates.
"use strict";

const CONFIG = { responsive: true, displayModeBar: false, showTips: false, doubleClick: "reset" };

async function unpack(base64) {
  const bytes = Uint8Array.from(atob(base64), (character) => character.charCodeAt(0));
  return new Response(new Blob([bytes]).stream().pipeThrough(new DecompressionStream("gzip"))).json();
}

function draw(element, figure, template) {
  const data = structuredClone(figure.data).map((trace) => ({ x: figure.x, ...trace }));
  const layout = { ...structuredClone(figure.layout), template };
  element.style.height = `${layout.height}px`;
  return Plotly.newPlot(element, data, layout, CONFIG);
}

async function main() {
  const { template, figures, keys } = await unpack(document.getElementById("content").textContent);
  const panel = document.getElementById("key-charts");
  const chooser = document.querySelector("#key select");
  const chartsIn = (root) => [...root.querySelectorAll("[data-figure]")];

  async function showKey(rank, range) {
    chartsIn(panel).forEach((element) => Plotly.purge(element));
    chooser.selectedIndex = rank;
    panel.innerHTML = keys[rank].html;
    for (const element of chartsIn(panel)) {
      if (!element.isConnected) return; // Another key has been chosen meanwhile.
      const name = element.dataset.figure;
      await draw(element, keys[rank].figures[name], template);
      if (range && name === "history") await Plotly.relayout(element, { "xaxis.range": range });
    }
  }

  function goToKey(rank, range) {
    if (!keys[rank]) return;
    showKey(rank, range);
    document.getElementById("key").scrollIntoView();
  }

  for (const element of chartsIn(document)) {
    const figure = figures[element.dataset.figure];
    await draw(element, figure, template);
    if (figure.keys) element.on("plotly_click", ({ points }) => goToKey(figure.keys[points[0].y]));
  }
  for (const row of document.querySelectorAll("tr[data-key]")) {
    const open = () => goToKey(Number(row.dataset.key), JSON.parse(row.dataset.range ?? "null"));
    row.addEventListener("click", open);
    row.addEventListener("keydown", (event) => event.key === "Enter" && open());
  }
  document.querySelector("#keys input")?.addEventListener("input", ({ target }) => {
    const wanted = target.value.trim().toLowerCase();
    for (const row of document.querySelectorAll("#keys tbody tr")) {
      row.hidden = !row.cells[0].textContent.toLowerCase().includes(wanted);
    }
  });
  chooser?.addEventListener("change", () => showKey(chooser.selectedIndex));
  if (keys.length) await showKey(0);
  document.body.dataset.ready = "";
}

main();
