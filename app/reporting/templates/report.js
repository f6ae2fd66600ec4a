"use strict";

function element(tag, className, text = "") {
  return Object.assign(document.createElement(tag), { className, textContent: text });
}

function sortBy(heading) {
  const body = heading.closest("table").tBodies[0];
  const sign = heading.ariaSort === "ascending" ? -1 : 1;
  for (const other of heading.parentElement.cells) other.ariaSort = null;
  heading.ariaSort = sign > 0 ? "ascending" : "descending";
  const text = (row) => row.cells[heading.cellIndex].textContent;
  const number = (row) => Number(text(row).replaceAll(",", ""));
  const order = heading.classList.contains("n")
    ? (a, b) => isNaN(number(a)) - isNaN(number(b)) || sign * (number(a) - number(b))
    : (a, b) => sign * text(a).localeCompare(text(b), "en", { numeric: true });
  body.append(...[...body.rows].sort(order));
}

function keyOf(layer) {
  const parts = (layer.key ?? []).map(([name, colour]) => {
    const chip = element("span", "chip", name);
    chip.style.setProperty("--colour", colour);
    return chip;
  });
  if (layer.ramp) {
    const ramp = element("span", "ramp");
    ramp.style.background = `linear-gradient(to right, ${layer.ramp.colours})`;
    parts.push(layer.ramp.low, ramp, layer.ramp.high);
  }
  return [...parts, element("p", "note", layer.note)];
}

// Two panes share one view: its centre in the cube's pixels, and its zoom from the whole fire.
function startMaps(fires, pixelM) {
  const byId = (id) => document.getElementById(id);
  const panes = [...document.querySelectorAll(".pane")];
  const wanted = ["colours", "score"];
  let fire, view;

  function perScreenPixel() {
    const box = panes[0].querySelector("svg").getBoundingClientRect();
    return Math.max(fire.size[0] / box.width, fire.size[1] / box.height) / view.zoom;
  }

  function place() {
    const unit = perScreenPixel();
    if (!isFinite(unit)) return;
    view.x = Math.min(Math.max(view.x, 0), fire.size[0]);
    view.y = Math.min(Math.max(view.y, 0), fire.size[1]);
    const most = 110 * unit * pixelM, power = 10 ** Math.floor(Math.log10(most));
    const metres = power * [5, 2, 1].find((step) => step * power <= most);
    for (const pane of panes) {
      const svg = pane.querySelector("svg"), scale = pane.querySelector(".scale");
      const box = svg.getBoundingClientRect(), width = box.width * unit, height = box.height * unit;
      svg.setAttribute("viewBox", [view.x - width / 2, view.y - height / 2, width, height].join(" "));
      scale.style.width = `${metres / pixelM / unit}px`;
      scale.textContent = metres < 1000 ? `${metres} m` : `${metres / 1000} km`;
    }
  }

  function reset() {
    view = { x: fire.size[0] / 2, y: fire.size[1] / 2, zoom: 1 };
    place();
  }

  function pan(right, down) {
    view.x += right * perScreenPixel();
    view.y += down * perScreenPixel();
    place();
  }

  // The land under the pointer, if there is one, stays under it.
  function zoom(factor, event) {
    const before = perScreenPixel();
    view.zoom = Math.min(Math.max(view.zoom * factor, 1), Math.max(...fire.size, 20) / 20);
    if (event) {
      const box = event.currentTarget.getBoundingClientRect(), change = before - perScreenPixel();
      view.x += (event.clientX - box.left - box.width / 2) * change;
      view.y += (event.clientY - box.top - box.height / 2) * change;
    }
    place();
  }

  function showLayer(pane) {
    const layer = fire.layers[pane.querySelector("select").value], image = pane.querySelector("image");
    if (layer) image.setAttribute("href", layer.image);
    image.style.display = layer ? "" : "none";
    image.setAttribute("width", fire.size[0]);
    image.setAttribute("height", fire.size[1]);
    pane.querySelector(".key").replaceChildren(...(layer ? keyOf(layer) : []));
  }

  function showOverlays() {
    const { burned, controls, shown, of } = fire.samples, on = byId("samples").checked;
    for (const pane of panes) {
      const draw = (selector, path) => pane.querySelectorAll(selector).forEach((p) => p.setAttribute("d", path));
      draw(".perimeter path", byId("perimeter").checked ? fire.perimeter : "");
      draw(".samples .halo", on ? burned + controls : "");
      draw(".samples .burned", on ? burned : "");
      draw(".samples .controls", on ? controls : "");
    }
    byId("sample-key").hidden = !on;
    byId("sample-key").lastElementChild.textContent =
      `${shown.toLocaleString("en")} of ${of.toLocaleString("en")} sampled pixels are drawn.`;
  }

  function showFire() {
    fire = fires[byId("fire").selectedIndex];
    const names = ["colours", "score", "cover", "folds"].filter((name) => name in fire.layers);
    byId("about").textContent = fire.about;
    panes.forEach((pane, side) => {
      const select = pane.querySelector("select");
      select.replaceChildren(...names.map((name) => new Option(fire.layers[name].title, name)));
      select.value = names.includes(wanted[side]) ? wanted[side] : names[side];
      select.hidden = !names.length;
      pane.hidden = side > 0 && names.length < 2;
      showLayer(pane);
    });
    showOverlays();
    reset();
  }

  const keys = {
    ArrowLeft: () => pan(-60, 0),
    ArrowRight: () => pan(60, 0),
    ArrowUp: () => pan(0, -60),
    ArrowDown: () => pan(0, 60),
    "+": () => zoom(2),
    "=": () => zoom(2),
    "-": () => zoom(0.5),
  };
  panes.forEach((pane, side) => {
    const svg = pane.querySelector("svg");
    let last;
    pane.querySelector("select").onchange = (event) => {
      wanted[side] = event.target.value;
      showLayer(pane);
    };
    svg.onpointerdown = (event) => {
      svg.setPointerCapture(event.pointerId);
      last = event;
    };
    svg.onpointermove = (event) => {
      if (!svg.hasPointerCapture(event.pointerId) || event.pointerId !== last.pointerId) return;
      pan(last.clientX - event.clientX, last.clientY - event.clientY);
      last = event;
    };
    svg.ondblclick = (event) => zoom(2, event);
    svg.onkeydown = (event) => {
      if (!(event.key in keys) || event.ctrlKey || event.metaKey || event.altKey) return;
      event.preventDefault();
      keys[event.key]();
    };
    // The wheel scrolls the page until the map has been clicked.
    svg.addEventListener("wheel", (event) => {
      if (document.activeElement !== svg && !event.ctrlKey) return;
      event.preventDefault();
      zoom(Math.exp(-event.deltaY / 400), event);
    }, { passive: false });
  });
  byId("fire").onchange = showFire;
  byId("perimeter").onchange = byId("samples").onchange = showOverlays;
  byId("zoom-in").onclick = () => zoom(2);
  byId("zoom-out").onclick = () => zoom(0.5);
  byId("reset").onclick = reset;
  byId("samples").checked = !fires.some((own) => own.layers.colours);
  showFire();
  new ResizeObserver(place).observe(panes[0]);
}

for (const heading of document.querySelectorAll("th")) heading.onclick = () => sortBy(heading);
const mapData = document.getElementById("map-data"), fires = JSON.parse(mapData.textContent);
if (fires.length) startMaps(fires, Number(mapData.dataset.pixelM));
